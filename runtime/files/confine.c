#include "runtime/files/confine.h"

#include <signal.h>
#include <sys/resource.h>

#include "common/spawn.h"
#include "runtime/files/syscalls.h"

/* Stops a git object that inflates without end. A tree at the limits of a parcel needs under 2 GiB.
 */
#define MAX_MEMORY (4 * GIB)

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);

/* LeakSanitizer needs /proc and ptrace. */
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}

static int limit_memory(void)
{
	return 0; /* the sanitizer's shadow alone is above any limit */
}
#else
static int limit_memory(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_DATA, &limit) < 0)
		return -1;
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, MAX_MEMORY);
	return setrlimit(RLIMIT_DATA, &limit);
}
#endif

/* Only the child returns, as pid 1 of a namespace. The parent passes its status on. */
static int leave_other_processes(struct error *err)
{
	autoclose int pidfd = -1;
	const pid_t pid = jail_fork(&pidfd, err);

	if (pid > 0)
		_exit(spawn_wait(pid));
	return pid;
}

int confine_enter(const struct jail_path *paths, size_t count, struct error *err)
{
	/* A reader that has gone away is then an error, and what was begun is cleaned up. */
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || limit_memory() < 0)
		return error_sys(err, "cannot build the jail");
	return leave_other_processes(err)
		       ?: jail_enter(&(struct jail){ 0, paths, count, files_syscalls }, err);
}
