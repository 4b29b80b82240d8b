/* sandboxd: admits launches, verifies what they boot, and writes the audit log. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <uv.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "common/channel.h"
#include "common/spawn.h"
#include "common/spool.h"
#include "daemon/api/http.h"
#include "daemon/audit/audit.h"
#include "daemon/daemon.h"
#include "daemon/detach.h"
#include "daemon/ledger.h"
#include "daemon/listener.h"
#include "daemon/sandbox/recover.h"
#include "daemon/start/maker.h"
#include "daemon/start/spare.h"
#include "images/store.h"

#define LOG_FILE "daemon.log"
#define LOG_LIMIT (4 * MIB)
#define SHUTDOWN_PATIENCE_MS 6000

struct daemon sandboxd;
static int listener = -1;

static const char usage[] =
	"Usage: sandboxd [--detach]\n"
	"\n"
	"The daemon behind sandboxctl and sandbox-runtime, which start it when they need it.\n"
	"Stop it with: sandboxctl shutdown\n"
	"\n"
	"  --detach    Go into the background once listening, and log to " LOG_FILE "\n"
	"  --version   Print the version\n";

/* Whoever can write to these folders can run sandboxes as us, or rewrite the record. */
static int open_own_folder(const char *path, struct error *err)
{
	autoclose int fd = file_make_folder(AT_FDCWD, path, 0700, err);
	struct stat status;

	if (fd < 0)
		return fd;
	if (fstat(fd, &status) < 0 || status.st_uid != geteuid() || status.st_mode & S_IWOTH) {
		error_set(err, EPERM, "%s belongs to another user, or everyone may write to it",
			  path);
		return error_hint(err, "set SANDBOXD_HOME to a folder of your own");
	}
	return take_fd(&fd);
}

static int claim_home(struct error *err)
{
	if (home_find(&sandboxd.home, err) < 0 ||
	    listener_check_vacant(sandboxd.home.run, err) < 0 ||
	    (sandboxd.state = open_own_folder(sandboxd.home.state, err)) < 0)
		return -err->code;
	/* Held until we exit. */
	if (flock(sandboxd.state, LOCK_EX | LOCK_NB) < 0)
		return errno == EWOULDBLOCK ? error_set(err, EBUSY, "a daemon already runs in %s",
							sandboxd.home.state)
					    : error_sys(err, "cannot lock %s", sandboxd.home.state);

	sandboxd.store = xasprintf("%s/images", sandboxd.home.state);
	sandboxd.sandboxes = xasprintf("%s/sandboxes", sandboxd.home.state);
	autoclose int run = open_own_folder(sandboxd.home.run, err);
	autoclose int sandboxes =
		run < 0 ? run : file_make_folder(AT_FDCWD, sandboxd.sandboxes, 0700, err);
	if (sandboxes < 0 ||
	    (sandboxd.spool = file_make_folder(sandboxd.state, SPOOL_FOLDER, 0700, err)) < 0)
		return -err->code;
	audit_open();

	listener = listener_open(sandboxd.home.run, err);
	return MIN(listener, 0);
}

/* Closing our standard output tells whoever started us that we are listening. */
static void leave_starter(void)
{
	struct stat status;

	if (fstatat(sandboxd.state, LOG_FILE, &status, 0) == 0 &&
	    (uint64_t)status.st_size > LOG_LIMIT)
		renameat(sandboxd.state, LOG_FILE, sandboxd.state, LOG_FILE ".1");

	autoclose int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	autoclose int log =
		openat(sandboxd.state, LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	dup2(null, STDIN_FILENO);
	dup2(log < 0 ? null : log, STDERR_FILENO);
	dup2(null, STDOUT_FILENO);
}

static void stop_loop(void)
{
	uv_stop(uv_default_loop());
}

static void on_deadline(uv_timer_t *timer UNUSED)
{
	stop_loop();
}

void daemon_shut_down(void)
{
	static uv_timer_t deadline;

	listener_withdraw(sandboxd.home.run);
	audit_when_idle(stop_loop);
	/* Guests can keep the log busy. A shim asks again for whatever was not acknowledged. */
	if (!deadline.loop && uv_timer_init(uv_default_loop(), &deadline) == 0)
		uv_timer_start(&deadline, on_deadline, SHUTDOWN_PATIENCE_MS, 0);
}

static void on_signal(uv_signal_t *handle UNUSED, int number UNUSED)
{
	daemon_shut_down();
}

/* Until now clients have waited in the socket's backlog, so none sees a half-recovered node. */
static void on_recovered(void)
{
	struct error err;

	ledger_rebuild();
	maker_tidy();
	spare_recover();
	if (http_serve(listener, &err) < 0) {
		error_print(&err);
		exit(EXIT_FAILURE);
	}
}

static void serve(void)
{
	static const int fatal[] = { SIGTERM, SIGINT, SIGHUP };
	static uv_signal_t handles[ARRAY_LEN(fatal)];
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(fatal); i++) {
		uv_signal_init(uv_default_loop(), &handles[i]);
		uv_signal_start(&handles[i], on_signal, fatal[i]);
	}
	if (store_recover(sandboxd.store, &err) < 0)
		error_print(&err);
	recover_sandboxes(on_recovered);
	uv_run(uv_default_loop(), UV_RUN_DEFAULT);
	maker_end();
	spare_end_all();
}

int main(int argc, char **argv)
{
	const char *option = argc == 2 ? argv[1] : "";
	bool detach = streq(option, "--detach");
	struct error err;

	if (streq(option, "--help") || streq(option, "-h") || streq(option, "--version")) {
		fputs(streq(option, "--version") ? "sandboxd " SANDBOXD_VERSION "\n" : usage,
		      stdout);
		return EXIT_SUCCESS;
	}
	/* Podman looks for a runtime's name in $PATH when its configured path is wrong. */
	if (argc > 1 && !detach) {
		error_set(&err, EINVAL, "this is the daemon, which does not expect \"%s\"",
			  argv[1 + streq(argv[1], "--detach")]);
		error_hint(
			&err,
			"commands go to sandboxctl; an engine needs the path of sandbox-runtime");
		error_print(&err);
		return EXIT_FAILURE;
	}
	listener_inherit();
	spawn_settle_in();
	spawn_raise_file_limit();
	umask(077);
	/* Workers come and go, and each arena that they left behind would stay. */
	mallopt(M_ARENA_MAX, 1);

	pid_t child = detach ? fork() : 0;
	if (child > 0)
		_exit(EXIT_SUCCESS);
	if (detach)
		detach_from_starter();
	if ((child < 0 ? error_sys(&err, "cannot fork") : claim_home(&err)) < 0) {
		autojson json_object *complaint = json_from_error(&err);

		error_print(&err);
		if (detach && !isatty(STDOUT_FILENO))
			puts(json_text(complaint));
		return EXIT_FAILURE;
	}
	if (detach)
		leave_starter();
	serve();

#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
	/* Workers may still be inside libraries that exit() would take apart. */
	_exit(EXIT_SUCCESS);
}
