#include "runtime/backend/backend.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

/* A thread that is held up for longer is in the kernel, and stops on its way out. */
#define PAUSE_PATIENCE_US 500000
#define PAUSE_POLL_US 200

const struct backend *backend_find(const char *name)
{
	static const struct backend *const backends[] = { &backend_qemu };

	for (size_t i = 0; i < ARRAY_LEN(backends); i++)
		if (streq(backends[i]->name, name))
			return backends[i];
	return NULL;
}

int machine_pause(struct machine *machine, struct error *err)
{
	siginfo_t info = { 0 };

	if (pidfd_send_signal(machine->pidfd, SIGSTOP, NULL, 0) < 0)
		return error_sys(err, "cannot pause the VMM");
	for (int waited = 0; waited < PAUSE_PATIENCE_US; waited += PAUSE_POLL_US) {
		if (waitid(P_PIDFD, machine->pidfd, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT) <
		    0)
			return error_sys(err, "cannot pause the VMM");
		if (info.si_pid)
			return info.si_code == CLD_STOPPED
				       ? 0
				       : error_set(err, ESRCH,
						   "cannot pause the VMM: it has ended");
		usleep(PAUSE_POLL_US);
	}
	return 0;
}

int machine_resume(struct machine *machine, struct error *err)
{
	if (pidfd_send_signal(machine->pidfd, SIGCONT, NULL, 0) < 0)
		return error_sys(err, "cannot resume the VMM");
	return 0;
}

void machine_stop(const struct machine *machine)
{
	pidfd_send_signal(machine->pidfd, SIGKILL, NULL, 0);
}
