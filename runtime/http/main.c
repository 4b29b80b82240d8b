/* sandbox-http: ends a guest's TLS, and reissues the requests that the shim allows. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>

#include "common/file.h"
#include "common/spawn.h"
#include "runtime/http/authority.h"
#include "runtime/http/flow.h"
#include "runtime/http/secret.h"
#include "runtime/http/syscalls.h"
#include "runtime/http/upstream.h"
#include "runtime/jail/jail.h"

#define EXIT_USAGE 2

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);

/* LeakSanitizer needs /proc and ptrace. */
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static void on_message(const struct http_message *message, int fd);

static void on_shim_lost(void)
{
	_exit(EXIT_SUCCESS);
}

static struct http_line shim = { on_message, on_shim_lost };

static void on_message(const struct http_message *message, int fd)
{
	if (message->type == HTTP_SECRET)
		secret_set(message->number, message->word, message->text);
	else if (message->type == HTTP_FLOW)
		flow_open(&shim, message, fd);
	else
		flow_answer(message, fd);
}

static void announce(enum http_type type, const char *text)
{
	struct http_message message = { type };

	snprintf(message.text, sizeof message.text, "%s", text);
	http_line_send(&shim, &message, -1);
}

static int prepare(uid_t uid, char *const *extra_authorities, struct error *err)
{
	spawn_settle_in();
	spawn_raise_file_limit();
	tzset();
	/* If the sandbox runs out of memory, it should lose its flows and not its guest. */
	file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
	if (upstream_init(err) < 0 || authority_init(extra_authorities, err) < 0 ||
	    guest_init(err) < 0 ||
	    jail_enter(&(struct jail){ .uid = uid, .syscalls = http_syscalls }, err) < 0)
		return -err->code;
	/* Without root, every jail has one uid. This keeps the others out of our memory. */
	return prctl(PR_SET_DUMPABLE, 0) < 0 ? error_sys(err, "cannot hide its memory") : 0;
}

int main(int argc, char **argv)
{
	char *end = NULL;
	unsigned long uid = argc > 1 ? strtoul(argv[1], &end, 10) : 0;
	struct stat status;
	struct error err;

	closefrom(HTTP_SHIM_FD + 1);
	if (uid == 0 || uid >= UINT32_MAX || *end || fstat(HTTP_SHIM_FD, &status) < 0 ||
	    !S_ISSOCK(status.st_mode) || http_line_open(&shim, HTTP_SHIM_FD) < 0) {
		error_print(&(struct error){ EINVAL, "needs a uid, any files of CAs, and a socket",
					     "sandboxd starts it; use: sandboxctl run --secret" });
		return EXIT_USAGE;
	}
	if (prepare(uid, argv + 2, &err) < 0) {
		announce(HTTP_FAILED, err.message);
		_exit(EXIT_FAILURE);
	}

	char *certificate = authority_certificate();
	announce(HTTP_READY, certificate);
	free(certificate);
	for (;;)
		loop_step();
}
