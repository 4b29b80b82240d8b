/* sandbox-broker: serves one host folder or file to one guest. See protocol.h. */
#include <linux/openat2.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "common/buf.h"
#include "runtime/broker/cache.h"
#include "runtime/broker/meter.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/shim.h"
#include "runtime/broker/source.h"
#include "runtime/broker/syscalls.h"

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);

/* LeakSanitizer needs /proc and ptrace. */
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static int enter_jail(const char *source, int fd, bool writable, struct error *err)
{
	const enum broker_style style = request_mount_style();
	const bool owners = writable && style != BROKER_SHARED;
	autobuf struct buf syscalls = { 0 };
	struct jail_path path = {
		.source = source,
		.target = SOURCE_PATH,
		.flags = JAIL_NO_LINKS | (writable ? JAIL_WRITE : 0) | (owners ? JAIL_SOCKETS : 0),
		.same_as = &fd,
	};
	struct jail jail = broker_jail(writable, style, &syscalls);

	jail.paths = &path;
	jail.path_count = 1;
	return jail_enter(&jail, err);
}

/* Returns an enum broker_kind. No descriptor from outside the jail outlives this. */
static int confine(const char *source, bool writable, struct error *err)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	struct stat status;

	if (source[0] != '/')
		return error_set(err, EINVAL, "the path is not absolute");

	autoclose int fd = (int)syscall(SYS_openat2, AT_FDCWD, source, &how, sizeof how);
	if (fd < 0 && errno == ELOOP) {
		error_set(err, ELOOP, "the path passes through a symbolic link");
		return error_hint(err, "name the folder or file that the link points to");
	}
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "cannot open it");
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
		error_set(err, EINVAL, "it is neither a folder nor a regular file");
		return error_hint(err, "sockets, devices and FIFOs cannot be shared with a guest");
	}
	if (enter_jail(source, fd, writable, err) < 0)
		return -err->code;

	errno = -source_init();
	if (errno)
		return error_sys(err, "cannot open it in the jail");
	return S_ISDIR(status.st_mode) ? BROKER_FOLDER : BROKER_FILE;
}

static _Noreturn void serve(int events)
{
	struct pollfd fds[] = {
		{ .fd = BROKER_SHIM_FD, .events = POLLIN },
		{ .fd = events, .events = POLLIN },
		{ .fd = BROKER_GUEST_FD, .events = POLLIN },
	};

	for (;;) {
		/* As unsigned, "never" is the longest wait. */
		unsigned locks_due = lock_retry(), denials_due = shim_report_denials();
		struct fuse_in_header header;

		if (poll(fds, ARRAY_LEN(fds), (int)MIN(locks_due, denials_due)) <= 0)
			continue;
		if (fds[0].revents)
			shim_interrupted();
		if (fds[1].revents)
			cache_sync(NULL, 0);
		if (fds[2].revents)
			guest_receive();
		for (const char *message; (message = guest_next(&header));)
			request_run(&header, message);
	}
}

static bool is_socket(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode);
}

int main(int argc, char **argv)
{
	struct error err = { 0 };
	enum broker_style style = argc != 4                  ? BROKER_SHARED
				  : streq(argv[3], "owners") ? BROKER_OWNERS
				  : streq(argv[3], "root")   ? BROKER_ROOT
							     : BROKER_SHARED;

	if (argc != (style == BROKER_SHARED ? 3 : 4) ||
	    (!streq(argv[1], "ro") && !streq(argv[1], "rw")) || !is_socket(BROKER_GUEST_FD) ||
	    !is_socket(BROKER_SHIM_FD)) {
		error_print(&(struct error){ EINVAL, "needs ro|rw, a source and two sockets",
					     "sandboxd starts it; use: sandboxctl run --mount" });
		return BROKER_EXIT_USAGE;
	}

	bool writable = streq(argv[1], "rw");
	if (meter_init() < 0)
		return BROKER_EXIT_USAGE;
	closefrom(BROKER_SHIM_FD + 1);
	signal(SIGXFSZ, SIG_IGN);
	umask(0); /* the guest applies its own */
	handle_set_limit();
	request_init(writable, style);

	int events = cache_init();
	int kind = confine(argv[2], writable, &err);
	if (kind < 0) {
		error_wrap(&err, "cannot mount %s", argv[2]);

		autofree char *text =
			xasprintf("%s%s%s", err.message, *err.hint ? "\n" : "", err.hint);
		shim_send(BROKER_FAILED, err.code, text);
		return BROKER_EXIT_FAILED;
	}
	shim_send(BROKER_READY, kind, "");
	serve(events);
}
