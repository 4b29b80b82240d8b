#include "runtime/oci/stand_in.h"

#include <libgen.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <termios.h>

#include "common/spawn.h"
#include "runtime/jail/jail.h"

static const struct filter_rule syscalls[] = {
	{ "read" },
	{ "write" },
	{ "close" },
	{ "poll" },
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

int stand_in_make_terminal(const char *socket_path, json_object *process, struct error *err)
{
	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	const struct winsize size = { json_get_int(process, "rows", 0),
				      json_get_int(process, "columns", 0) };
	autoclose int master = posix_openpt(flags);
	autoclose int slave =
		master < 0 || unlockpt(master) < 0 ? -1 : ioctl(master, TIOCGPTPEER, flags);
	struct termios modes;

	if (slave < 0 || tcgetattr(slave, &modes) < 0)
		return error_sys(err, "cannot create a terminal");
	/* The guest's terminal does the echoing and the editing. */
	cfmakeraw(&modes);
	if (tcsetattr(slave, TCSANOW, &modes) < 0 || ioctl(slave, TIOCSWINSZ, &size) < 0)
		return error_sys(err, "cannot set the terminal up");

	autofree char *folder = xstrdup(socket_path);
	autofree char *name = xstrdup(socket_path);
	CLEANUP(channel_close)
	struct channel channel = { .fd = channel_connect(dirname(folder), basename(name)) };
	if (channel.fd < 0)
		return error_set(err, EINVAL, "cannot connect to the console socket %s",
				 socket_path);

	/* The engine wants one descriptor with some short name, and does not reply. */
	buf_add_text(&channel.out, "/dev/ptmx");
	buf_add(&channel.fds_out, &(int){ take_fd(&master) }, sizeof(int));
	return channel_drain(&channel, err) < 0 ? error_wrap(err, "console socket")
						: take_fd(&slave);
}

enum {
	CHANNEL_FD = 3,
	FIRST_STREAM_FD,
	REPORT_FD = FIRST_STREAM_FD + 3,
	FD_COUNT
};

/* An engine reads and writes files through this process's root, so it must not be the host's. */
static int settle_in(const struct stand_in *stand_in, int *report, struct error *err)
{
	struct session *session = stand_in->session;
	int fds[FD_COUNT] = { [CHANNEL_FD] = session->channel->fd, [REPORT_FD] = *report };
	sigset_t signals;

	for (int i = 0; i < 3; i++) {
		fds[i] = stand_in->terminal < 0 ? i : stand_in->terminal;
		fds[FIRST_STREAM_FD + i] = session->streams[i];
		session->streams[i] = FIRST_STREAM_FD + i;
	}
	if (spawn_arrange(fds, FD_COUNT) < 0)
		return error_sys(err, "cannot arrange descriptors");
	/* One that comes before the session runs is for the container too. */
	session_signals(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	session->channel->fd = CHANNEL_FD;
	*report = REPORT_FD;

	prctl(PR_SET_NAME, "sandbox-standin");
	/* Resizing then raises SIGWINCH here. */
	if (setsid() < 0 || (stand_in->terminal >= 0 && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
		return error_sys(err, "cannot start a session");
	if (cgroup_join(stand_in->cgroup, err) < 0)
		return -err->code;
	return jail_enter(&(struct jail){ .uid = stand_in->uid, .syscalls = syscalls }, err);
}

_Noreturn static void run(const struct stand_in *stand_in, int report)
{
	json_object *exit = NULL;
	struct error err = { 0 };

	if (settle_in(stand_in, &report, &err) == 0)
		err.code = 0;
	if (file_write_all(report, &err, sizeof err) < 0 || err.code)
		_exit(EXIT_OURS);
	close(report);

	if (session_run(stand_in->session, &exit, &err) == 0 && message_error(exit, &err) == 0)
		_exit((int)json_get_int(exit, "code", EXIT_OURS));
	error_print(&err);
	_exit(EXIT_OURS);
}

pid_t stand_in_start(const struct stand_in *stand_in, struct error *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot start the stand-in");
	autoclose int report = ends[0];
	pid_t pid = fork();
	if (pid == 0)
		run(stand_in, ends[1]);
	close_fd(&ends[1]);
	if (pid < 0)
		return error_sys(err, "cannot start the stand-in");

	if (file_read_full(report, err, sizeof *err) != sizeof *err)
		error_set(err, EIO, "it died");
	if (err->code == 0)
		return pid;
	spawn_wait(pid);
	return error_wrap(err, "cannot start the stand-in");
}
