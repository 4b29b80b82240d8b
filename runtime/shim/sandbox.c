#include "runtime/shim/sandbox.h"

#include <signal.h>
#include <sys/stat.h>

#include "common/handover.h"
#include "common/timings.h"
#include "common/units.h"
#include "policy/ceiling.h"
#include "runtime/shim/checkpoint/portable.h"
#include "runtime/shim/grants.h"
#include "runtime/shim/guest.h"
#include "runtime/shim/limits/limits.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/output.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/record.h"
#include "runtime/shim/vmm.h"

/* With a whole CPU. Emulation inside emulation on a busy host comes near a third of this. */
#define BOOT_PATIENCE_MS 120000
#define KILL_PATIENCE_MS 250
#define SYNC_PATIENCE_MS 5000

struct sandbox sandbox = { .folder = -1, .spool = -1 };

static struct timer boot_timer, terminate_timer, kill_timer;
static uint64_t launched_at;

void sandbox_describe_start(json_object *object)
{
	json_set_string(object, "origin", sandbox.origin);
	json_set(object, "timings", json_object_get(sandbox.timings));
}

json_object *sandbox_describe(void)
{
	json_object *message = message_new("state");

	json_set_int(message, "version", CHANNEL_VERSION);
	json_set_string(message, "status",
			sandbox.phase >= PHASE_STOPPED ? "stopped" : process_main_status());
	json_set_int(message, "shim_pid", getpid());
	json_set(message, "grants", grants_to_json());
	ceilings_to_json(&sandbox.plan.policy.ceilings, json_set_object(message, "ceilings"));
	vmm_describe(message);
	sandbox_describe_start(message);
	return message;
}

void sandbox_announce(void)
{
	peer_tell_daemon(sandbox_describe());
}

/* Ending */

static void on_end_recorded(void)
{
	sandbox.phase = PHASE_ENDED;
	timings_mark(&sandbox.timings, TIMING_REMOVE);
	process_settle_all();
}

static void finish(json_object *report)
{
	struct stat scratch;
	struct error err;

	sandbox.phase = PHASE_STOPPED;
	timings_mark(&sandbox.timings, TIMING_STOP);
	loop_cancel(&boot_timer);
	loop_cancel(&terminate_timer);
	loop_cancel(&kill_timer);

	json_set_int(report, "version", HANDOVER_VERSION);
	outcome_describe(&sandbox.outcome, report);
	json_set_string(report, "ended", units_now().text);
	json_set_int(report, "duration_ms", (int64_t)(loop_now() - launched_at));
	if (fstatat(sandbox.folder, FILE_SCRATCH, &scratch, 0) == 0)
		json_set_int(report, "disk_used", scratch.st_blocks * S_BLKSIZE);
	if (sandbox.workspace_untouched)
		json_set_bool(report, "workspace_untouched", true);
	if (!plan_is_persistent(&sandbox.plan))
		unlinkat(sandbox.folder, FILE_SCRATCH, 0);
	portable_note_ended();

	/* If the daemon is away, the next one finds this. */
	if (json_save(sandbox.folder, FILE_EXIT, report, FILE_VOLATILE, &err) < 0)
		error_print(&err);
	denial_flush();
	peer_stop_listening();
	record_exit(report, on_end_recorded);
}

static void on_vmm_gone(struct outcome observed, json_object *usage)
{
	if (sandbox.outcome.cause == CAUSE_UNKNOWN)
		sandbox.outcome = process_main_outcome() ? *process_main_outcome() : observed;
	finish(usage);
}

void sandbox_stop(struct outcome outcome)
{
	if (sandbox.phase >= PHASE_STOPPING)
		return;
	if (sandbox.outcome.cause == CAUSE_UNKNOWN)
		sandbox.outcome = outcome;
	sandbox.phase = PHASE_STOPPING;
	vmm_stop();
	limits_note_stopping();
	grants_end();
}

static void on_kill_overdue(struct timer *timer UNUSED)
{
	sandbox_stop(sandbox.outcome);
}

void sandbox_kill(struct outcome outcome)
{
	if (sandbox.phase >= PHASE_STOPPING || kill_timer.active)
		return;
	if (!process_signal(process_main(), (struct wire_signal){ SIGKILL })) {
		sandbox_stop(outcome);
		return;
	}
	sandbox.outcome = outcome;
	grants_end();
	loop_after(&kill_timer, sandbox.persistent ? SYNC_PATIENCE_MS : KILL_PATIENCE_MS,
		   on_kill_overdue);
}

static void on_terminate_overdue(struct timer *timer UNUSED)
{
	sandbox_kill(outcome_imposed(CAUSE_KILLED));
}

void sandbox_terminate(int signal, uint64_t patience_ms)
{
	bool asked =
		process_signal(process_main(), (struct wire_signal){ signal, .as_if_not_init = 1 });

	if (!terminate_timer.active || loop_now() + patience_ms < terminate_timer.deadline)
		loop_after(&terminate_timer, asked ? patience_ms : 0, on_terminate_overdue);
}

/* Starting */

static void on_boot_overdue(struct timer *timer UNUSED)
{
	struct error err;

	error_set(&err, ETIMEDOUT, "the guest did not start within %s",
		  units_duration((loop_now() - launched_at) / 1000 * 1000).text);
	sandbox_stop(outcome_failure(&err));
}

void sandbox_note_booted(void)
{
	loop_cancel(&boot_timer);
}

static int start(struct message *message, struct error *err)
{
	const struct ceilings *ceilings = &sandbox.plan.policy.ceilings;

	if (json_get_int(message->body, "version", 0) != CHANNEL_VERSION ||
	    message->fd_count < HANDOVER_FIRST_DISK) {
		error_set(err, EPROTONOSUPPORT,
			  "the daemon and the shim are from different releases");
		return error_hint(err, "restart the daemon: sandboxctl shutdown");
	}
	sandbox.folder = take_fd(&message->fds[HANDOVER_FOLDER]);
	sandbox.spool = take_fd(&message->fds[HANDOVER_SPOOL]);
	sandbox.id = xstrdup(json_get_string(message->body, "sandbox", ""));
	sandbox.uid = json_get_int(json_get(message->body, "machine"), "uid", 0);
	if (peer_listen(take_fd(&message->fds[HANDOVER_LISTENER]), err) < 0 ||
	    plan_from_json(json_get(message->body, "plan"), &sandbox.plan, err) < 0 ||
	    net_configure(json_get(message->body, "network"), err) < 0 || output_open(err) < 0 ||
	    portable_note_launch(message, err) < 0 || limits_start(err) < 0)
		return -err->code;

	sandbox.persistent =
		plan_is_persistent(&sandbox.plan) || sandbox.plan.policy.volume_count > 0;
	guest_prepare_link();
	if (vmm_start(message, on_vmm_gone, err) < 0)
		return -err->code;
	timings_mark(&sandbox.timings, TIMING_VMM);
	loop_after(&boot_timer, BOOT_PATIENCE_MS * 1000 / MIN(ceilings->millicpus, 1000),
		   on_boot_overdue);
	return 0;
}

void sandbox_launch(struct message *message)
{
	struct error err;

	launched_at = loop_now();
	timings_merge(&sandbox.timings, json_get(message->body, "timings"));
	timings_mark(&sandbox.timings, TIMING_SHIM);
	sandbox.phase = PHASE_BOOTING;
	process_add_main(json_get_bool(message->body, "await_client"));
	if (start(message, &err) < 0) {
		sandbox.outcome = outcome_failure(&err);
		finish(json_object_new_object());
	} else if (grants_launch(json_get(message->body, "secrets"), &err) < 0) {
		sandbox_stop(outcome_failure(&err));
	} else if (sandbox.phase == PHASE_BOOTING &&
		   json_get_int(json_get(message->body, "machine"), "snapshots", 0) > 0) {
		/* It said hello before its template was taken. */
		guest_welcome();
	} else {
		process_create_main();
	}
}
