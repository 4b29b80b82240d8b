#include "common/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/home.h"
#include "common/strv.h"

/* Copies descriptors above `count`, so that putting one in place never overwrites another. */
static int lift(const int *fds, size_t count, int *lifted)
{
	autoclose int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	int result = 0;

	if (count > SPAWN_MAX_FDS)
		abort();
	for (size_t i = 0; i < count; i++) {
		lifted[i] = fcntl(fds[i] < 0 ? null : fds[i], F_DUPFD_CLOEXEC, (int)count);
		result = MIN(result, lifted[i]);
	}
	return result;
}

static int start(pid_t *pid, char *const *argv, const int *lifted, size_t count)
{
	autostrv char **environment = home_environment();
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all, none;

	sigfillset(&all);
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
						      POSIX_SPAWN_SETSIGMASK);

	int error = posix_spawn_file_actions_init(&actions);
	for (size_t i = 0; i < count; i++)
		error = error ?: posix_spawn_file_actions_adddup2(&actions, lifted[i], (int)i);
	error = error ?: posix_spawn_file_actions_addclosefrom_np(&actions, (int)count);
	error = error ?: posix_spawn_file_actions_addchdir_np(&actions, "/");
	error = error ?: posix_spawn(pid, argv[0], &actions, &attributes, argv, environment);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return error;
}

pid_t spawn_program(char *const *argv, const int *fds, size_t count, struct error *err)
{
	int lifted[SPAWN_MAX_FDS];
	pid_t pid = -1;
	int error = lift(fds, count, lifted) < 0 ? errno : start(&pid, argv, lifted, count);

	for (size_t i = 0; i < count; i++)
		close_fd(&lifted[i]);
	errno = error;
	return error ? error_sys(err, "cannot start %s", argv[0]) : pid;
}

int spawn_wait(pid_t pid)
{
	int status = 0;

	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return EXIT_FAILURE;
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int spawn_arrange(const int *fds, size_t count)
{
	int lifted[SPAWN_MAX_FDS];
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (lift(fds, count, lifted) < 0)
		return -1;
	for (size_t i = 0; i < count; i++)
		if (dup2(lifted[i], (int)i) < 0)
			return -1;
	return close_range(count, ~0U, 0);
}

void spawn_settle_in(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			abort();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	/* A core dump would put secrets on disk. A limit of one byte also keeps it from a pipe. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
}

void spawn_raise_file_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}
