#include "selftest/keeper.h"

#include <ftw.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "common/cgroup.h"
#include "common/handover.h"
#include "common/session.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "selftest/process.h"

#define NAME "sandboxd-selftest-"
/* Made once the folder is locked, so one that has it and no lock was left by a keeper that died. */
#define CLAIM ".claimed"
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"
/* The paths of sockets beneath it must fit in 108 bytes. */
#define LONGEST_PARENT 56

static const int interrupts[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };

static char *choose_parent(struct error *err)
{
	const char *const candidates[] = { getenv("TMPDIR") ?: "", "/tmp", "/var/tmp" };

	for (size_t i = 0; i < ARRAY_LEN(candidates); i++) {
		autofree char *path = realpath(candidates[i], NULL);
		struct statvfs filesystem;

		if (path && strlen(path) <= LONGEST_PARENT && !path[strspn(path, PLAIN)] &&
		    access(path, W_OK | X_OK) == 0 && statvfs(path, &filesystem) == 0 &&
		    !(filesystem.f_flag & ST_NOEXEC))
			return take(path);
	}
	error_set(err, ENOENT, "there is no temporary folder that programs can be run from");
	error_hint(err, "set TMPDIR to one, with a path of at most %d letters, digits and /._+-",
		   LONGEST_PARENT);
	return NULL;
}

static int remove_noted_cgroups(const char *path, const struct stat *status UNUSED, int kind,
				struct FTW *place)
{
	const char *name = path + place->base;
	const bool is_note = streq(name, FILE_SHIM) || streq(name, KEEPER_CGROUPS) ||
			     (place->level == 2 && strstr(path, "/home/spares/"));
	autojson json_object *note = NULL;
	struct error err;

	if (kind != FTW_F || !is_note || json_load(AT_FDCWD, path, MIB, &note, &err) < 0)
		return 0;

	autostrv char **folders = json_get_strv(note, "cgroups");
	if (folders && cgroup_remove(folders, &err) < 0)
		error_print(&err);
	return 0;
}

/* Only the home's notes count: a guest can write in other parts of the folder. */
static int remove_folder(const char *folder, struct error *err)
{
	autofree char *home = xasprintf("%s/home", folder);

	nftw(home, remove_noted_cgroups, 16, FTW_PHYS);
	errno = -file_remove_tree(AT_FDCWD, folder);
	return errno ? error_sys(err, "cannot remove %s", folder) : 0;
}

/* Every other process dies with one of these. */
static void kill_programs_in(const char *folder)
{
	autofree char *inside = xasprintf("%s/", folder);

	PROCESS_FOREACH(pid, 0) {
		autoclose int pidfd = pidfd_open(pid, 0);
		autofree char *program = process_link(pid, "exe");

		if (after_prefix(program, inside) &&
		    pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
			poll(&(struct pollfd){ pidfd, POLLIN }, 1, 5000);
	}
}

static void sweep(const char *parent)
{
	autofree char *pattern = xasprintf("%s/" NAME "??????", parent);
	struct error err;
	glob_t found;

	if (glob(pattern, 0, NULL, &found) != 0)
		return;
	STRV_FOREACH(path, found.gl_pathv) {
		autoclose int fd = open(*path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		struct stat status;

		if (fstat(fd, &status) < 0 || status.st_uid != geteuid() ||
		    status.st_mode & (S_IWGRP | S_IWOTH) || faccessat(fd, CLAIM, F_OK, 0) < 0 ||
		    flock(fd, LOCK_EX | LOCK_NB) < 0)
			continue;
		kill_programs_in(*path);
		remove_folder(*path, &err);
	}
	globfree(&found);
}

/* The orphans of each round are our children in the next. */
static void kill_descendants(void)
{
	do {
		PROCESS_FOREACH(pid, getpid())
			kill(pid, SIGKILL);
		usleep(2000);
		while (waitpid(-1, NULL, WNOHANG) > 0)
			;
	} while (waitpid(-1, NULL, WNOHANG) >= 0);
}

static int supervise(int (*work)(const char *folder), const char *folder, int lock, int lifeline,
		     struct error *err)
{
	const pid_t worker = fork();

	if (worker == 0) {
		close(lock);
		close(lifeline);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		exit(work(folder));
	}

	autoclose int pidfd = worker < 0 ? -1 : pidfd_open(worker, 0);
	struct pollfd ends[] = { { pidfd, POLLIN }, { lifeline, POLLIN } };
	if (pidfd < 0 || TEMP_FAILURE_RETRY(poll(ends, ARRAY_LEN(ends), -1)) < 0)
		return error_sys(err, "cannot run the checks");
	if (ends[1].revents)
		return EXIT_OURS;

	const int status = spawn_wait(worker);
	return status > 128 ? error_set(err, EIO, "the checks died of signal %d", status - 128)
			    : status;
}

/* The interrupts stay blocked in it, so that one sent to every process does not stop the cleaning.
 */
static int keep_folder(int (*work)(const char *folder), int lifeline, struct error *err)
{
	autofree char *parent = choose_parent(err);
	struct error later;

	if (!parent)
		return -err->code;
	if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
		return error_sys(err, "cannot adopt processes");
	sweep(parent);

	autofree char *folder = xasprintf("%s/" NAME "XXXXXX", parent);
	if (!mkdtemp(folder))
		return error_sys(err, "cannot create a folder in %s", parent);

	autoclose int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = flock(lock, LOCK_EX) < 0 || mknodat(lock, CLAIM, S_IFREG | 0600, 0) < 0
			     ? error_sys(err, "cannot lock %s", folder)
			     : supervise(work, folder, lock, lifeline, err);
	kill_descendants();
	return remove_folder(folder, result < 0 ? &later : err) < 0 && result >= 0 ? -err->code
										   : result;
}

int keeper_run(int (*work)(const char *folder), struct error *err)
{
	int lifeline[2], interrupt = 0, status;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	for (size_t i = 0; i < ARRAY_LEN(interrupts); i++) {
		struct sigaction action;

		/* Under nohup, or in the background, it is meant to be ignored. */
		if (sigaction(interrupts[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&signals, interrupts[i]);
	}
	sigprocmask(SIG_BLOCK, &signals, NULL);

	const pid_t keeper = pipe2(lifeline, O_CLOEXEC) < 0 ? -1 : fork();
	if (keeper < 0)
		return error_sys(err, "cannot start a process");
	close_fd(&lifeline[keeper == 0 ? 1 : 0]);
	if (keeper == 0)
		return keep_folder(work, lifeline[0], err);

	while (waitpid(keeper, &status, WNOHANG) != keeper) {
		const int number = sigwaitinfo(&signals, NULL);

		if (number > 0 && number != SIGCHLD) {
			interrupt = number;
			close_fd(&lifeline[1]);
		}
	}
	if (interrupt || WIFEXITED(status))
		return interrupt ? 128 + interrupt : WEXITSTATUS(status);
	error_set(err, EIO, "the process that cleans up was killed");
	return error_hint(err, "the next selftest removes what is left");
}
