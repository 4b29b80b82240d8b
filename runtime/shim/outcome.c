#include "runtime/shim/outcome.h"

#include <signal.h>

#include "common/session.h"
#include "common/strv.h"
#include "runtime/shim/mount.h"

struct outcome outcome_imposed(enum cause cause)
{
	return (struct outcome){ cause,
				 .code = cause == CAUSE_TIMEOUT ? EXIT_TIMEOUT : 128 + SIGKILL };
}

struct outcome outcome_interrupted(int signal)
{
	return (struct outcome){ CAUSE_SIGNAL, .code = 128 + signal, .signal = signal };
}

struct outcome outcome_failure(const struct error *err)
{
	return (struct outcome){ CAUSE_FAILURE, .code = session_exit_code(err), .error = *err };
}

int outcome_errno(uint32_t reported)
{
	return reported > 0 && reported <= EHWPOISON ? (int)reported : EIO;
}

struct outcome outcome_of_exit(struct wire_exited report)
{
	int signal = report.signal & 0x7f;

	return (struct outcome){
		.cause = report.lacked == WIRE_LACK_MEMORY ? CAUSE_MEMORY
			 : report.lacked == WIRE_LACK_DISK ? CAUSE_DISK
			 : signal                          ? CAUSE_SIGNAL
							   : CAUSE_EXIT,
		.from_guest = true,
		.code = signal ? 128 + signal : report.status,
		.signal = signal,
	};
}

/* Engines tell 126 from 127 by these very words. */
static void explain_command(const char *command, int error, struct error *err)
{
	bool missing = error == ENOENT || error == ENOTDIR;

	if (missing && !strchr(command, '/'))
		error_set(err, ENOPKG, "exec: \"%s\": executable file not found in $PATH", command);
	else if (error == EISDIR)
		error_set(err, ENOEXEC, "exec: \"%s\": is a directory: permission denied", command);
	else
		error_sys(err, "exec: \"%s\"", command);
	err->code = missing ? ENOPKG : ENOEXEC;
	if (missing && *command == '-')
		error_hint(err, "options go before the image or the sandbox's name");
	else if (missing && strchr(command, ' '))
		error_hint(err, "to run a command line, give it to a shell: sh -c '...'");
}

static void explain(struct wire_created report, const struct plan *plan,
		    const struct plan_process *process, struct error *err)
{
	static const char *const plain[WIRE_STEP_COUNT] = {
		[WIRE_STEP_IMAGE] = "mount the image",
		[WIRE_STEP_SCRATCH] = "mount the scratch disk",
		[WIRE_STEP_ROOT] = "assemble the root",
		[WIRE_STEP_WORKSPACE] = "mount the workspace",
		[WIRE_STEP_RLIMIT] = "set a resource limit",
		[WIRE_STEP_CREDENTIALS] = "set the user and the capabilities",
	};
	const struct plan_guest *guest = &plan->guest;
	uint32_t step = report.failed_step;

	errno = outcome_errno(report.error);
	if (step == WIRE_STEP_COMMAND && process->args) {
		explain_command(process->args[0], errno, err);
		return;
	}
	if (step == WIRE_STEP_MOUNT && report.item < guest->mount_count)
		error_sys(err, "the guest cannot mount %s", guest->mounts[report.item].target);
	else if (step == WIRE_STEP_VOLUME && report.item < plan->policy.volume_count)
		error_sys(err, "the guest cannot mount the volume %s",
			  plan->policy.volumes[report.item].name);
	else if (step == WIRE_STEP_SHARE && mount_target(report.item))
		error_sys(err, "the guest cannot mount %s", mount_target(report.item));
	else if (step == WIRE_STEP_SYSCTL && report.item < strv_length(guest->sysctls))
		error_sys(err, "the guest cannot set %s", guest->sysctls[report.item]);
	else if (step == WIRE_STEP_CWD)
		error_sys(err, "cannot enter the working folder %s", process->cwd ?: "/");
	else if (step == WIRE_STEP_USER || step == WIRE_STEP_GROUP)
		error_set(err, EINVAL, "cannot run as \"%s\": the image's /etc/%s has no such name",
			  process->user ?: "", step == WIRE_STEP_USER ? "passwd" : "group");
	else
		error_sys(err, "the guest cannot %s",
			  step < WIRE_STEP_COUNT && plain[step] ? plain[step] : "start a process");
	/* A guest's errno must not choose our exit code. */
	err->code = EINVAL;
}

struct outcome outcome_of_failed_start(struct wire_created report, const struct plan *plan,
				       const struct plan_process *process)
{
	struct error err;

	explain(report, plan, process, &err);
	struct outcome outcome = outcome_failure(&err);
	outcome.from_guest = true;
	return outcome;
}

void outcome_describe(const struct outcome *outcome, json_object *object)
{
	static const char *const names[] = {
		[CAUSE_UNKNOWN] = "unknown", [CAUSE_EXIT] = "exit",
		[CAUSE_SIGNAL] = "signal",   [CAUSE_MEMORY] = "memory",
		[CAUSE_TIMEOUT] = "timeout", [CAUSE_KILLED] = "killed",
		[CAUSE_FAILURE] = "failure", [CAUSE_DISK] = "disk",
		[CAUSE_LEASE] = "lease",     [CAUSE_ROLLBACK] = "rollback",
	};

	json_set_string(object, "cause", names[outcome->cause]);
	json_set_int(object, "code", outcome->code);
	json_set_string(object, "reported_by", outcome->from_guest ? "guest" : "host");
	if (outcome->signal)
		json_set_int(object, "signal", outcome->signal);
	if (outcome->cause == CAUSE_FAILURE)
		json_set(object, "error", json_from_error(&outcome->error));
}
