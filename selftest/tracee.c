#include "selftest/tracee.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define OPTIONS (PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL)
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define SYSCALL_INSTRUCTION 0x050f
#define RED_ZONE 128
#define MOST_TRIES 2000

static long trace(enum __ptrace_request request, pid_t pid, uint64_t address, uint64_t data)
{
	return ptrace(request, pid, address, data);
}

/* Gives the signal of its next stop, or zero if it died. */
static int await_stop(struct tracee *tracee)
{
	int status = 0;

	if (TEMP_FAILURE_RETRY(waitpid(tracee->pid, &status, __WALL)) > 0 && WIFSTOPPED(status))
		return WSTOPSIG(status);
	tracee->died_of = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	tracee->pid = 0;
	return 0;
}

static int stop(pid_t pid, unsigned options, struct tracee *tracee, struct error *err)
{
	*tracee = (struct tracee){ 0 };
	if (pid <= 0)
		return error_set(err, ESRCH, "there is no such process");
	if (trace(PTRACE_SEIZE, pid, 0, options) < 0 || trace(PTRACE_INTERRUPT, pid, 0, 0) < 0)
		return error_sys(err, "cannot trace process %d", pid);
	tracee->pid = pid;
	return await_stop(tracee) ? 0 : error_set(err, ESRCH, "process %d has ended", pid);
}

int tracee_seize(pid_t pid, struct tracee *tracee, struct error *err)
{
	struct user_regs_struct *registers = &tracee->registers;

	if (stop(pid, OPTIONS, tracee, err) < 0)
		return -err->code;
	/* It is nearly always waiting in a call, and that call's instruction will serve for ours.
	 */
	for (int tries = 0; tries < MOST_TRIES && tracee->pid; tries++) {
		trace(PTRACE_GETREGS, pid, 0, (uintptr_t)registers);
		if ((int64_t)registers->orig_rax >= 0 &&
		    (trace(PTRACE_PEEKTEXT, pid, registers->rip - 2, 0) & 0xffff) ==
			    SYSCALL_INSTRUCTION) {
			tracee->scratch = registers->rsp - RED_ZONE;
			return 0;
		}
		trace(PTRACE_CONT, pid, 0, 0);
		usleep(5000);
		trace(PTRACE_INTERRUPT, pid, 0, 0);
		await_stop(tracee);
	}
	tracee_kill(tracee);
	return error_set(err, EBUSY, "process %d never waited in a system call", pid);
}

void tracee_kill(struct tracee *tracee)
{
	if (tracee->pid)
		kill(tracee->pid, SIGKILL);
	while (tracee->pid)
		await_stop(tracee);
}

bool tracee_lift_filter(const struct tracee *tracee, bool lifted)
{
	return trace(PTRACE_SETOPTIONS, tracee->pid, 0,
		     OPTIONS | (lifted ? PTRACE_O_SUSPEND_SECCOMP : 0)) == 0;
}

uint64_t tracee_put(struct tracee *tracee, const void *data, size_t size)
{
	tracee->scratch = (tracee->scratch - size) & ~UINT64_C(15);
	for (size_t at = 0; at < size && tracee->pid; at += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)data + at, MIN(size - at, sizeof word));
		/* A call with half an argument would fail, and look as if a guard had held. */
		if (trace(PTRACE_POKEDATA, tracee->pid, tracee->scratch + at, word) < 0)
			tracee_kill(tracee);
	}
	return tracee->scratch;
}

long tracee_call(struct tracee *tracee, long number, const uint64_t args[6])
{
	struct user_regs_struct registers = tracee->registers;

	registers.rip -= 2;
	registers.orig_rax = -1; /* so that the kernel does not restart the call that it was in */
	registers.rax = number;
	registers.rdi = args[0];
	registers.rsi = args[1];
	registers.rdx = args[2];
	registers.r10 = args[3];
	registers.r8 = args[4];
	registers.r9 = args[5];
	if (tracee->pid && trace(PTRACE_SETREGS, tracee->pid, 0, (uintptr_t)&registers) < 0)
		tracee_kill(tracee);

	/* One stop on the way in, and one on the way out. Only a filter's verdict is passed on. */
	for (int stops = 0, signal = 0; tracee->pid && stops < 2; stops += signal == SYSCALL_STOP) {
		trace(PTRACE_SYSCALL, tracee->pid, 0, signal == SIGSYS ? SIGSYS : 0);
		signal = await_stop(tracee);
	}
	if (!tracee->pid || trace(PTRACE_GETREGS, tracee->pid, 0, (uintptr_t)&registers) < 0)
		return -ESRCH;

	/* A call that a filter kills for is rolled back, and the signal comes after this stop. */
	struct __ptrace_peeksiginfo_args first = { .nr = 1 };
	siginfo_t pending;
	if (trace(PTRACE_PEEKSIGINFO, tracee->pid, (uintptr_t)&first, (uintptr_t)&pending) == 1 &&
	    pending.si_signo == SIGSYS) {
		tracee_kill(tracee);
		tracee->died_of = SIGSYS;
		return -ESRCH;
	}
	return (long)registers.rax;
}

int tracee_read_filter(pid_t pid, struct buf *program, struct error *err)
{
	const size_t room = BPF_MAXINSNS * sizeof(struct sock_filter);
	struct tracee tracee;

	if (stop(pid, 0, &tracee, err) < 0)
		return -err->code;

	const long count =
		trace(PTRACE_SECCOMP_GET_FILTER, pid, 0, (uintptr_t)buf_reserve(program, room));
	const int result =
		count < 0 ? error_sys(err, "cannot read the filter of process %d", pid) : 0;
	buf_commit(program, MAX(count, 0) * sizeof(struct sock_filter));
	trace(PTRACE_DETACH, pid, 0, 0);
	return result;
}
