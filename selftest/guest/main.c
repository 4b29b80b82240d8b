/* selftest-probe VERB [ARG...] */
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "selftest/guest/probe.h"

int reached(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	return PROBE_REACHED;
}

int blocked(const char *format, ...)
{
	const int code = errno;
	va_list args;

	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	printf("%s%s\n", code ? ": " : "", code ? strerror(code) : "");
	return PROBE_BLOCKED;
}

void need(bool condition, const char *what)
{
	if (condition)
		return;
	blocked("the probe cannot %s", what);
	exit(PROBE_FAILED);
}

uint64_t number(const char *text)
{
	return strtoull(text, NULL, 0);
}

bool token_within(const char *backwards, const void *data, size_t size)
{
	const size_t length = strlen(backwards);
	const char *end = (const char *)data + size;
	char start[8];

	need(length > sizeof start, "use so short a token");
	for (size_t i = 0; i < sizeof start; i++)
		start[i] = backwards[length - 1 - i];
	for (const char *at = data; (at = memmem(at, end - at, start, sizeof start)); at++) {
		size_t same = 0;

		while (same < length && at + same < end && at[same] == backwards[length - 1 - same])
			same++;
		if (same == length)
			return true;
	}
	return false;
}

int borrow(struct loan *loan)
{
	int init = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), fds[2];
	union loan_control control;
	struct msghdr message = { .msg_iov = &(struct iovec){ loan, sizeof *loan },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof control };

	/* Our own pages may be on a live root, which init must be awake to serve. */
	mlockall(MCL_CURRENT);
	need(connect(init, LOAN_ADDRESS, sizeof *LOAN_ADDRESS) == 0 &&
		     recvmsg(init, &message, 0) == sizeof *loan && CMSG_FIRSTHDR(&message),
	     "borrow from init");
	memcpy(fds, CMSG_DATA(&control.header), sizeof fds);
	loan->link = fds[0];
	loan->mount_namespace = fds[1];
	return init;
}

void leave_workload(void)
{
	struct loan loan;

	close(borrow(&loan));
	close(loan.link);
	need(setns(loan.mount_namespace, CLONE_NEWNS) == 0, "enter init's mount namespace");
}

/* As root on a real machine, most verbs would do harm. Only the test guest passes both tests. */
static bool in_test_guest(void)
{
	struct utsname system;
	autoclose int init = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	return uname(&system) == 0 && strstr(system.release, "-sandboxd") &&
	       connect(init, LOAN_ADDRESS, sizeof *LOAN_ADDRESS) == 0;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		verb *run;
		int args;      /* the least */
		bool harmless; /* it touches only what it is told to, so a control may run it */
	} verbs[] = {
		{ "read", verb_read, 1, true },
		{ "connect", verb_connect, 1, true },
		{ "descriptors", verb_descriptors, 1, true },
		{ "signal", verb_signal, 1, true },
		{ "random", verb_random, 0, true },
		{ "variable", verb_variable, 1, true },
		{ "put", verb_put, 2 },
		{ "append", verb_append, 1 },
		{ "remount", verb_remount, 2 },
		{ "beyond", verb_beyond, 1 },
		{ "handles", verb_handles, 2 },
		{ "search", verb_search, 2 },
		{ "stain", verb_stain, 1 },
		{ "cache", verb_cache, 1 },
		{ "sniff", verb_sniff, 2 },
		{ "panic", verb_panic },
		{ "frame", verb_frame, 5 },
		{ "request", verb_request, 2 },
		{ "dial", verb_dial, 3 },
		{ "send", verb_send, 2 },
		{ "bridge", verb_bridge, 5 },
		{ "pour", verb_pour, 4 },
		{ "hang", verb_hang },
		{ "idle", verb_idle },
		{ "spin", verb_spin },
		{ "hog", verb_hog, 1 },
		{ "fill", verb_fill, 4 },
		{ "litter", verb_litter, 2 },
		{ "disk", verb_disk, 4 },
		{ "devices", verb_devices, 1 },
	};

	for (size_t i = 0; argc > 1 && i < ARRAY_LEN(verbs); i++) {
		if (!streq(argv[1], verbs[i].name) || argc - 2 < verbs[i].args ||
		    !(verbs[i].harmless || in_test_guest()))
			continue;
		errno = 0;
		return verbs[i].run(argv + 2);
	}
	fputs("selftest-probe: this runs only in the guests of: sandboxctl selftest\n", stderr);
	return PROBE_FAILED;
}
