/*
 * Holds a running daemon, or the shims that it starts, before each system call that has a lasting
 * effect, so that a test can kill something at just that step. The programs need no hooks for it.
 *
 * stepper PID sandboxd|sandbox-shim
 *
 * Prints "ready", and then "PID CALL FILE" for each step, which goes on when a line is read. At the
 * end of the input it lets go. A shim's child counts as the shim until it runs a program.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "common/file.h"

#define NO_PATH (-1)
#define STEP(name, path)                \
	{                               \
		SYS_##name, #name, path \
	}

static const struct step {
	uint64_t number;
	const char *name;
	int path; /* which argument */
} steps[] = {
	STEP(openat, 1),           STEP(mkdir, 0),
	STEP(mkdirat, 1),          STEP(rmdir, 0),
	STEP(unlink, 0),           STEP(unlinkat, 1),
	STEP(rename, 1),           STEP(renameat, 3),
	STEP(renameat2, 3),        STEP(linkat, 3),
	STEP(execve, 0),           STEP(ftruncate, NO_PATH),
	STEP(fallocate, NO_PATH),  STEP(fsync, NO_PATH),
	STEP(fdatasync, NO_PATH),  STEP(bind, NO_PATH),
	STEP(sendmsg, NO_PATH),    STEP(io_uring_enter, NO_PATH),
	STEP(clone, NO_PATH),      STEP(clone3, NO_PATH),
	STEP(wait4, NO_PATH),      STEP(unshare, NO_PATH),
	STEP(pivot_root, NO_PATH), STEP(pidfd_send_signal, NO_PATH),
};

static bool is_named(pid_t pid, const char *name)
{
	autofree char *path = xasprintf("/proc/%d/comm", pid);
	autobuf struct buf text = { 0 };
	struct error err;

	file_read(AT_FDCWD, path, KIB, &text, &err);
	return streq(after_prefix(buf_text(&text), name) ?: "", "\n");
}

static void hold_if_step(pid_t pid, const char *name)
{
	struct __ptrace_syscall_info call;
	const struct step *step = steps;
	char path[512] = "";

	if (ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call) < 0 ||
	    call.op != PTRACE_SYSCALL_INFO_ENTRY)
		return;
	while (step < steps + ARRAY_LEN(steps) && step->number != call.entry.nr)
		step++;
	if (step == steps + ARRAY_LEN(steps) || !is_named(pid, name) ||
	    (step->number == SYS_openat && !(call.entry.args[2] & O_CREAT)))
		return;
	if (step->path != NO_PATH) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process. */
		struct iovec remote = { (void *)call.entry.args[step->path], sizeof path - 1 };

		process_vm_readv(pid, &(struct iovec){ path, sizeof path - 1 }, 1, &remote, 1, 0);
	}
	printf("%d %s %s\n", pid, step->name, basename(path));
	if (getchar() == EOF)
		exit(EXIT_SUCCESS);
}

/* The kernel's own threads in the process cannot be traced. */
static bool seize(const char *pid, long options)
{
	autofree char *path = xasprintf("/proc/%s/task", pid);
	autodir DIR *threads = opendir(path);
	bool any = false;

	for (const struct dirent *entry; threads && (entry = file_next(threads));) {
		pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

		any |= ptrace(PTRACE_SEIZE, thread, 0, options) == 0 &&
		       ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0;
	}
	return any;
}

int main(int argc, char **argv)
{
	pid_t pid = argc == 3 ? (pid_t)strtol(argv[1], NULL, 10) : 0;
	long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
	int status;

	if (pid > 0 && !is_named(pid, argv[2]))
		options |= PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
	if (pid <= 0 || !seize(argv[1], options)) {
		perror("stepper");
		return EXIT_FAILURE;
	}
	setlinebuf(stdout);
	puts("ready");
	while ((pid = waitpid(-1, &status, __WALL)) > 0) {
		int event = status >> 16;
		bool in_call = WSTOPSIG(status) == (SIGTRAP | 0x80);

		if (!WIFSTOPPED(status))
			continue;
		if (in_call)
			hold_if_step(pid, argv[2]);
		if (event == PTRACE_EVENT_EXEC && !is_named(pid, argv[2]))
			ptrace(PTRACE_DETACH, pid, 0, 0);
		else
			ptrace(PTRACE_SYSCALL, pid, 0,
			       (long)(event || in_call ? 0 : WSTOPSIG(status)));
	}
	return EXIT_SUCCESS;
}
