#include "runtime/shim/checkpoint/save.h"

#include "common/handover.h"
#include "runtime/shim/checkpoint/state.h"
#include "runtime/shim/guest.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

static struct snapshot_name base, pending;

struct snapshot_name save_settle_base(json_object *message)
{
	if (*pending.text && streq(pending.text, json_get_string(message, "stored", ""))) {
		machine_commit_snapshot(vmm_machine());
		base = pending;
	}
	pending = (struct snapshot_name){ "" };
	return base;
}

void save_note_restored(struct snapshot_id id)
{
	base = snapshot_name(id);
	pending = (struct snapshot_name){ "" };
}

static int save_disk(int out, struct error *err)
{
	if (plan_has_live_root(&sandbox.plan))
		return 0;

	autoclose int disk = openat(sandbox.folder, FILE_SCRATCH, O_RDONLY | O_CLOEXEC);
	if (disk < 0)
		return error_sys(err, "cannot open the scratch disk");
	return machine_snapshot_disk(vmm_machine(), disk, out, err);
}

/* The guest stands still, and nothing is passed on, so the brokers know all that it knows. */
static int save_state(int out, struct error *err)
{
	CLEANUP(state_free) struct saved_state state = { sandbox.link.epoch };

	state.last_process = process_last_id();
	state.placeholders = http_secret_placeholders();
	if (machine_peek_link(vmm_machine(), &state.unsent, err) < 0 || mount_save(&state, err) < 0)
		return -err->code;
	buf_add(&state.unsent, sandbox.link.out.data, sandbox.link.out.length);
	return state_write(&state, out, err);
}

static int save_parts(const int *fds, struct error *err)
{
	struct snapshot_trailer trailer;

	if (vmm_snapshot(fds[HANDOVER_MEMORY], err) < 0 || save_disk(fds[HANDOVER_DISK], err) < 0 ||
	    save_state(fds[HANDOVER_STATE], err) < 0 ||
	    snapshot_read_trailer(fds[HANDOVER_MEMORY], &trailer, err) < 0)
		return -err->code;
	pending = snapshot_name(trailer.id);
	return 0;
}

int save_checkpoint(struct message *message, struct error *err)
{
	const bool was_paused = vmm_is_paused();
	struct error ignored;

	if (message->fd_count != HANDOVER_PARTS)
		return error_set(err, EPROTO, "a checkpoint needs its files");
	if (!process_main_runs())
		return error_set(err, ESRCH, "the sandbox is not running");
	if (sandbox.plan.policy.volume_count > 0) {
		error_set(err, ENOTSUP,
			  "the sandbox has a volume, which a rollback would corrupt or take back");
		return error_hint(err, "keep what must outlast a rollback in a mount instead");
	}
	save_settle_base(message->body);

	int result = save_parts(message->fds, err);
	if (was_paused)
		return result;
	/* The guest's clock stood still. */
	guest_set_clock();
	link_flush(&sandbox.link);
	return result < 0 ? (vmm_set_paused(false, &ignored), result) : vmm_set_paused(false, err);
}
