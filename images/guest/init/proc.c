#include "images/guest/init/proc.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "common/file.h"

/* A write that fails gives back some of what it had reserved. */
#define FULL_WITHIN (512 * KIB)

/* Reads the number after a label in a file of /proc; 0 if it is not there. */
static uint64_t read_figure(const char *path, const char *label, int base)
{
	autobuf struct buf text = { 0 };
	struct error err;
	const char *at = file_read(AT_FDCWD, path, MIB, &text, &err) < 0
				 ? NULL
				 : strstr(buf_text(&text), label);

	return at ? strtoull(at + strlen(label), NULL, base) : 0;
}

/* The system call that the process waits in, or -1 if it is running or in none. */
static long blocking_call(pid_t pid)
{
	autofree char *path = xasprintf("/proc/%d/syscall", pid);
	autobuf struct buf text = { 0 };
	struct error err;

	if (file_read(AT_FDCWD, path, KIB, &text, &err) < 0 ||
	    after_prefix(buf_text(&text), "running"))
		return -1;
	return strtol(buf_text(&text), NULL, 10);
}

uint64_t proc_count_oom_kills(void)
{
	return read_figure("/proc/vmstat", "\noom_kill ", 10);
}

bool proc_scratch_is_full(void)
{
	struct statfs disk;

	return statfs("/scratch", &disk) == 0 && disk.f_type == EXT4_SUPER_MAGIC &&
	       (disk.f_bavail * disk.f_bsize < FULL_WITHIN || disk.f_ffree == 0);
}

bool proc_would_die_of(pid_t pid, int number)
{
	static const char *const masks[] = { "\nSigBlk:", "\nSigIgn:", "\nSigCgt:" };
	static const int harmless[] = { 0,       SIGCHLD, SIGCONT, SIGURG, SIGWINCH,
					SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU };
	autofree char *status = xasprintf("/proc/%d/status", pid);

	for (size_t i = 0; i < ARRAY_LEN(harmless); i++)
		if (number == harmless[i])
			return false;
	for (size_t i = 0; i < ARRAY_LEN(masks); i++)
		if (read_figure(status, masks[i], 16) >> (number - 1) & 1)
			return false;
	/* A process in sigwait shows the signals that it waits for as not blocked. */
	return blocking_call(pid) != SYS_rt_sigtimedwait;
}

bool proc_may_be_in_exec(pid_t pid)
{
	long call = blocking_call(pid);

	return call < 0 || call == SYS_execve || call == SYS_execveat;
}
