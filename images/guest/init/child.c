#include "images/guest/init/child.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/strv.h"
#include "images/guest/init/net/trust.h"
#include "images/guest/init/pids.h"
#include "images/guest/init/portable/portable.h"
#include "images/guest/init/root.h"
#include "images/guest/init/tools/tools.h"
#include "images/guest/init/user.h"

#define CONTROL_FD 3

struct program {
	char *path;
	char **args, **env;
};

static int check_runnable(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : EACCES;
		return -1;
	}
	return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS);
}

/* Finding the program before the start lets the launch fail, as it does with runc. */
static char *find_program(const char *name, const char *search_path)
{
	if (strchr(name, '/'))
		return check_runnable(name) < 0 ? NULL : xstrdup(name);

	autofree char *folders = xstrdup(search_path ?: "/usr/local/bin:/usr/bin:/bin");
	for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
		autofree char *path = xasprintf("%s/%s", *folder ? folder : ".", name);

		if (check_runnable(path) == 0)
			return take(path);
	}
	errno = ENOENT;
	return NULL;
}

static int take_place(const struct child *child)
{
	for (int fd = 0; fd < 3; fd++)
		if (dup2(child->stdio[fd], fd) < 0)
			return -1;
	if (pids_join() < 0 || (child->request->settings.oom_score_adj &&
				file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "%d",
					    child->request->settings.oom_score_adj) < 0))
		return -1;
	if (portable_take_namespaces(child) < 0 ||
	    (child->mounts >= 0 && setns(child->mounts, CLONE_NEWNS) < 0))
		return -1;
	if (setsid() < 0 || (child->request->settings.flags & WIRE_TERMINAL &&
			     ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
		return -1;
	return 0;
}

/* So that /dev/stdout and its like can be opened again by a user other than root. */
static void give_stdio_to(uid_t uid, uint32_t flags)
{
	for (int fd = flags & (WIRE_STDIN | WIRE_TERMINAL) ? 0 : 1; uid != 0 && fd < 3; fd++)
		if (fchown(fd, uid, -1) < 0)
			return;
}

/* Podman passes an empty HOME for a user that it does not know. `env` has room for one more. */
static void supply_home(char **env, const char *home)
{
	if (*(strv_get_env(env, "HOME") ?: ""))
		return;
	while (*env && !streq(*env, "HOME="))
		env++;
	*env = xasprintf("HOME=%s", home);
}

static int prepare(const struct child *child, struct program *program, struct wire_created *failure)
{
	const struct request *request = child->request;
	uint32_t flags = request->settings.flags;
	static struct user user;

	failure->failed_step = WIRE_STEP_PREPARE;
	if (take_place(child) < 0 ||
	    (child->is_main && !(flags & WIRE_OUTSIDE) && root_enter(request, failure) < 0))
		return -1;
	/* Closing init's descriptors now matters: this process may wait long for its start. */
	if (close_range(CONTROL_FD + 1, ~0U, 0) < 0 ||
	    user_look_up("/", request, &user, failure) < 0)
		return -1;
	if (!(flags & WIRE_TOOL))
		trust_install();
	give_stdio_to(user.uid, flags);
	if (user_become(request, &user, failure) < 0)
		return -1;
	umask(request->settings.umask);

	failure->failed_step = WIRE_STEP_CWD;
	if (chdir(request->cwd) < 0)
		return -1;

	failure->failed_step = WIRE_STEP_COMMAND;
	program->args = request_strings(request, WIRE_TAG_ARG, 0);
	program->env = request_strings(request, WIRE_TAG_ENV, 1 + TRUST_VARIABLES);
	trust_add_variables(program->env);
	supply_home(program->env, user.home ?: "/");
	if (program->args[0] && !(flags & WIRE_TOOL) &&
	    !(program->path = find_program(program->args[0], strv_get_env(program->env, "PATH"))))
		return -1;
	return 0;
}

/* With no command, the main process only keeps the sandbox up and reaps orphans. */
_Noreturn static void idle(void)
{
	sigset_t signals;

	prctl(PR_SET_NAME, "idle");
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	for (int number; (number = sigwaitinfo(&signals, NULL)) < 0 || number == SIGCHLD;)
		while (waitpid(-1, NULL, WNOHANG) > 0)
			;
	_exit(EXIT_SUCCESS);
}

void child_run(const struct child *child)
{
	static struct program program;
	struct wire_created report = { 0 };
	sigset_t none;
	char go;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);

	/* Init keeps the link at this number, so nothing that the child needs is in the way. */
	dup3(child->control, CONTROL_FD, O_CLOEXEC);
	if (prepare(child, &program, &report) < 0)
		report.error = errno;
	else
		report = (struct wire_created){ WIRE_STEP_NONE };
	if (file_write_all(CONTROL_FD, &report, sizeof report) < 0 || report.failed_step ||
	    read(CONTROL_FD, &go, 1) != 1)
		_exit(125);

	if (child->request->settings.flags & WIRE_TOOL)
		_exit(tool_main((int)strv_length(program.args), program.args));
	if (!program.path) {
		close(CONTROL_FD);
		idle();
	}
	if (!child->request->seccomp.len ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &child->request->seccomp) == 0)
		execve(program.path, program.args, program.env);

	int error = errno;
	dprintf(STDERR_FILENO, "exec %s: %s%s\n", program.path, strerror(error),
		error == ENOENT ? " (its interpreter is missing)" : "");
	_exit(error == ENOENT ? 127 : 126);
}
