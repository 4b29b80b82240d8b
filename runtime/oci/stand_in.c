#include "runtime/oci/stand_in.h"

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/spawn.h"
#include "common/strv.h"
#include "common/terminal.h"
#include "common/text.h"
#include "runtime/jail/jail.h"
#include "runtime/oci/console.h"
#include "runtime/oci/namespaces.h"

const struct option_spec stand_in_options[] = {
	{ "pid-file", 0, "FILE", "Write the pid that stands for the process here" },
	{ "pidfd-socket", 0, "SOCKET", "Send a pidfd for it here" },
	{ "console-socket", 0, "SOCKET", "Send the terminal's master here" },
	{ "preserve-fds", 0, "N" },
	{ NULL },
};

static const struct filter_rule syscalls[] = {
	{ "read" },
	{ "write" },
	{ "close" },
	{ "poll" },
	{ "splice" },
	{ "fcntl", .arg = { 1, SCMP_CMP_EQ, F_GETPIPE_SZ } },
	{ "recvmsg" },
	{ "sendmsg" },
	{ "signalfd4" },
	{ "ioctl", .arg = { 1, SCMP_CMP_EQ, TIOCGWINSZ } },
	{ "ioctl", .arg = { 1, SCMP_CMP_EQ, TCGETS } },
	{ "clone", .arg = { 0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD } },
	{ "clone3", ENOSYS },
	{ "futex" },
	{ "rseq" },
	{ "set_robust_list" },
	{ "rt_sigaction" },
	{ "rt_sigprocmask" },
	{ "rt_sigtimedwait" },
	{ "restart_syscall" },
	{ "brk" },
	{ "mmap" },
	{ "mprotect" },
	{ "mremap" },
	{ "munmap" },
	{ "madvise" },
	{ "getrandom" },
	{ "sched_getaffinity" },
	{ "exit" },
	{ "exit_group" },
	{ "openat", EACCES },
	{ NULL },
};

enum {
	CONTROL_FD = 3,
	CHANNEL_FD,
	CONTAINER_FD,
	FD_COUNT
};

static char *title;
static size_t title_room;

void stand_in_note_arguments(char **argv)
{
	title = argv[0];
	STRV_FOREACH(word, argv)
		title_room += strlen(*word) + 1;
}

static bool has_terminal(const struct stand_in *stand_in)
{
	return json_get_bool(stand_in->process, "terminal");
}

int stand_in_check(const struct stand_in *stand_in, struct error *err)
{
	bool has_socket = options_has(stand_in->options, "console-socket");

	if (geteuid() != 0) {
		error_set(err, EPERM, "an engine's containers need root");
		return error_hint(err, "run the engine as root, or use: sandboxctl run");
	}
	if (!streq(options_get(stand_in->options, "preserve-fds") ?: "0", "0"))
		return error_set(err, ENOTSUP,
				 "--preserve-fds: a host descriptor is never passed to a guest");
	if (has_terminal(stand_in) && !has_socket && !stand_in->foreground)
		return error_set(
			err, EINVAL,
			"a terminal needs --console-socket, unless it is in the foreground");
	if (!has_terminal(stand_in) && has_socket)
		return error_set(err, EINVAL, "--console-socket needs process.terminal");
	return 0;
}

/* In the stand-in */

/* `docker top` shows the host's view of the pids that we give it. Our options are lost by this. */
static void show_command(const struct stand_in *stand_in)
{
	autostrv char **args = json_get_strv(stand_in->process, "args");
	autofree char *command = text_command(args);

	program_invocation_short_name = xstrdup(program_invocation_short_name);
	memset(title, 0, title_room);
	snprintf(title, title_room, "[sandboxed] %s", command);
	prctl(PR_SET_NAME, STAND_IN_NAME);
}

int stand_in_enter_jail(struct stand_in *stand_in, struct error *err)
{
	close_fd(&stand_in->container);
	show_command(stand_in);
	return jail_enter_in_place(&(struct jail){ .uid = stand_in->uid, .syscalls = syscalls },
				   err);
}

int stand_in_await_process(struct stand_in *stand_in, struct error *err)
{
	automessage struct message message = { 0 };

	if (stand_in->channel.fd < 0)
		return 0;
	return session_attach(&stand_in->session, err)
		       ?: session_await(&stand_in->session, "created", &message, err);
}

/* An engine may send any signal to an exec, and one that comes early is for the workload too. */
static void hold_every_signal(void)
{
	static const int own[] = { SIGPIPE, SIGCHLD, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS };
	sigset_t signals;

	sigfillset(&signals);
	for (size_t i = 0; i < ARRAY_LEN(own); i++)
		sigdelset(&signals, own[i]);
	sigprocmask(SIG_SETMASK, &signals, NULL);
}

static int take_streams(struct stand_in *stand_in, int terminal, struct error *err)
{
	int fds[FD_COUNT] = { [CONTROL_FD] = stand_in->control,
			      [CHANNEL_FD] = stand_in->channel.fd,
			      [CONTAINER_FD] = stand_in->container };

	for (int i = 0; i < 3; i++)
		fds[i] = terminal < 0 ? i : terminal;
	if (spawn_arrange(fds, FD_COUNT) < 0)
		_exit(EXIT_OURS);
	hold_every_signal();
	stand_in->channel.fd = stand_in->channel.fd < 0 ? -1 : CHANNEL_FD;
	stand_in->container = CONTAINER_FD;
	stand_in->session = (struct session){
		&stand_in->channel,
		{ -1, -1, -1 },
		.copy_stdin = true,
		.passes_blocked = true,

		.terminal = has_terminal(stand_in) ? terminal_find() : -1,
	};
	/* Resizing then raises SIGWINCH here. */
	if (setsid() < 0 || (terminal >= 0 && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
		return error_sys(err, "cannot start a session");
	return 0;
}

static void await_runtime(void)
{
	char go;

	if (read(CONTROL_FD, &go, 1) != 1)
		_exit(EXIT_OURS);
}

/* All that a pod's pause program does. */
_Noreturn static void hold_namespaces(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	while (sigwaitinfo(&signals, NULL) < 0)
		;
	_exit(EXIT_SUCCESS);
}

_Noreturn static void run(struct stand_in *stand_in, int terminal)
{
	json_object *exit = NULL;
	struct error err = { 0 };
	int result = take_streams(stand_in, terminal, &err);

	for (stand_in_stage *const *stage = stand_in->stages; *stage; stage++) {
		await_runtime();
		result = result ?: (*stage)(stand_in, &err);
		err.code = -result;
		if (file_write_all(CONTROL_FD, &err, sizeof err) < 0 || result < 0)
			_exit(EXIT_OURS);
	}
	await_runtime();
	close(CONTROL_FD);

	if (stand_in->channel.fd < 0)
		hold_namespaces();
	if (session_run(&stand_in->session, &exit, &err) == 0 && message_error(exit, &err) == 0)
		_exit((int)json_get_int(exit, "code", EXIT_OURS));
	error_print(&err);
	_exit(EXIT_OURS);
}

/* In the runtime */

int stand_in_start(struct stand_in *stand_in, struct error *err)
{
	const char *console = options_get(stand_in->options, "console-socket");
	autoclose int terminal =
		console ? console_make_terminal(console, stand_in->process, err) : -1;
	int ends[2];

	if (console && terminal < 0)
		return terminal;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start the stand-in");

	pid_t pid = namespaces_fork(stand_in->container, err);
	stand_in->control = ends[pid == 0];
	if (pid == 0)
		run(stand_in, terminal);
	close(ends[1]);
	channel_close(&stand_in->channel);
	stand_in->pid = MAX(pid, 0);
	return MIN(pid, 0);
}

int stand_in_advance(const struct stand_in *stand_in, struct error *err)
{
	if (write(stand_in->control, "", 1) != 1 ||
	    file_read_full(stand_in->control, err, sizeof *err) != sizeof *err)
		return error_set(err, EIO, "the stand-in was killed");
	return -err->code;
}

int stand_in_release(struct stand_in *stand_in, struct error *err)
{
	const char *file = options_get(stand_in->options, "pid-file");
	const char *socket = options_get(stand_in->options, "pidfd-socket");
	autofree char *digits = xasprintf("%d", stand_in->pid);
	autoclose int pidfd = socket ? pidfd_open(stand_in->pid, 0) : -1;

	if ((socket && console_send(socket, stand_in->container < 0 ? "standard" : "setns", pidfd,
				    err) < 0) ||
	    (file && file_replace(AT_FDCWD, file, digits, strlen(digits), FILE_VOLATILE, err) < 0))
		return -err->code;
	if (write(stand_in->control, "", 1) != 1)
		return error_set(err, EIO, "the stand-in was killed");
	close_fd(&stand_in->control);
	return 0;
}

void stand_in_free(struct stand_in *stand_in)
{
	if (stand_in->pid > 0 && stand_in->control >= 0) {
		kill(stand_in->pid, SIGKILL);
		spawn_wait(stand_in->pid);
	}
	close_fd(&stand_in->control);
	close_fd(&stand_in->container);
	channel_close(&stand_in->channel);
	cgroup_free(&stand_in->cgroup);
}

void stand_in_hold_signals(void)
{
	sigset_t signals;

	session_signals(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
}

int stand_in_wait(const struct stand_in *stand_in)
{
	siginfo_t state = { 0 };
	sigset_t signals;

	if (has_terminal(stand_in) && !options_has(stand_in->options, "console-socket"))
		terminal_make_raw();
	sigprocmask(SIG_BLOCK, NULL, &signals);
	while (waitid(P_PID, stand_in->pid, &state, WEXITED | WNOHANG | WNOWAIT) == 0 &&
	       state.si_pid == 0) {
		int number = sigwaitinfo(&signals, NULL);

		if (number > 0 && number != SIGCHLD)
			kill(stand_in->pid, number);
	}
	terminal_restore();
	return spawn_wait(stand_in->pid);
}
