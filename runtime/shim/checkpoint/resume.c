#include "runtime/shim/checkpoint/resume.h"

#include <sys/file.h>

#include "common/handover.h"
#include "common/scratch.h"
#include "runtime/shim/checkpoint/patch.h"
#include "runtime/shim/checkpoint/save.h"
#include "runtime/shim/guest.h"
#include "runtime/shim/limits/governor.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

#define SETTLE_PATIENCE_MS 5000

/* From a load until the guest runs. */
static struct saved_state state;
static bool loaded;

static struct {
	struct timer patience;
	bool synced;
	uint64_t peer;
	json_object *reply;
} settling;

/* Loading */

static int open_part(const char *name, int flags, struct error *err)
{
	int fd = openat(sandbox.folder, name ?: "", flags | O_CLOEXEC);

	return fd < 0 ? error_sys(err, "cannot open the checkpoint's %s", name ?: "") : fd;
}

static int start_machine(const struct backend *backend, struct machine_config *config,
			 json_object *restore, int patch, struct machine *machine,
			 struct error *err)
{
	CLEANUP(file_close_all) struct buf fds = { 0 };
	struct snapshot_trailer newest;

	if (patch_open_files(json_get(restore, "memory"), &fds, err) < 0)
		return -err->code;

	const int *files = (const void *)fds.data;
	const size_t count = fds.length / sizeof *files;
	config->size = (struct plan_size){ json_get_int(restore, "guest_memory", 0),
					   json_get_int(restore, "vcpus", 0) };
	config->scratch_restored = config->stays_still = true;
	if (snapshot_read_trailer(count ? files[count - 1] : -1, &newest, err) < 0 ||
	    backend->restore(config, files, count, machine, err) < 0)
		return -err->code;

	const char *scratch = json_get_string(restore, "scratch", NULL);
	if (backend->pause(machine, err) < 0 ||
	    (scratch && scratch_replace(sandbox.folder, scratch, err) < 0) ||
	    (patch >= 0 && scratch_commit_patch(sandbox.folder, patch, err) < 0))
		return machine_abandon(machine, err);
	save_note_restored(newest.id);
	return 0;
}

static int load(const struct backend *backend, const struct machine_config *config,
		json_object *restore, int patch, struct machine *machine, struct error *err)
{
	autoclose int fd = open_part(json_get_string(restore, "state", NULL), O_RDONLY, err);
	struct machine_config adjusted = *config;

	if (fd < 0 || state_read(fd, &state, err) < 0 ||
	    start_machine(backend, &adjusted, restore, patch, machine, err) < 0) {
		state_free(&state);
		return -err->code;
	}
	http_secret_inherit_placeholders(state.placeholders);
	loaded = true;
	return 0;
}

int resume_load(const struct backend *backend, const struct machine_config *config,
		json_object *restore, struct machine *machine, struct error *err)
{
	return load(backend, config, restore, -1, machine, err);
}

bool resume_is_loaded(void)
{
	return loaded;
}

/* Catching up */

static void settle(struct timer *timer UNUSED)
{
	loop_cancel(&settling.patience);
	sandbox_announce();
	if (settling.reply)
		peer_send_to(settling.peer, take(settling.reply));
	else
		process_note_resumed();
}

bool resume_is_launching(void)
{
	return settling.patience.active && !settling.reply;
}

void resume_note_progress(void)
{
	if (settling.patience.active && settling.synced && mount_are_settled())
		settle(NULL);
}

void resume_note_synced(void)
{
	settling.synced = true;
	resume_note_progress();
}

void resume_guest(void)
{
	struct error err;

	loaded = false;
	sandbox.phase = PHASE_UP;
	sandbox_note_booted();
	vmm_open_link(&state.unsent);
	guest_begin_epoch(state.epoch);
	net_note_guest_up();
	engine_mirror();
	process_resume_main(state.last_process);
	mount_resume(&state);
	state_free(&state);

	settling.synced = false;
	loop_after(&settling.patience, SETTLE_PATIENCE_MS, settle);
	/* The first thing that the guest finds is the time, and a new seed. */
	link_flush(&sandbox.link);
	if (vmm_set_paused(false, &err) < 0)
		sandbox_stop(outcome_failure(&err));
}

/* Rolling back */

static int load_beside(json_object *restore, struct machine *machine, int *scratch,
		       struct error *err)
{
	struct machine_config config = *vmm_config();
	autoclose int patch = -1;

	*scratch = open_part(json_get_string(restore, "scratch", FILE_SCRATCH), O_RDWR, err);
	if (*scratch < 0)
		return *scratch;
	if (json_get(restore, "patch") &&
	    (patch = patch_draft(json_get(restore, "patch"), *scratch, err)) < 0)
		return patch;
	if (patch < 0 && flock(*scratch, LOCK_EX | LOCK_NB) < 0)
		return error_sys(err, "cannot lock the new scratch disk");
	config.disks[WIRE_DISK_SCRATCH].fds = scratch;
	return load(vmm_backend(), &config, restore, patch, machine, err);
}

/* The old VMM, which held the disk's lock, has gone. There is no way back to it. */
static int finish_disk(int scratch, struct error *err)
{
	if (flock(scratch, LOCK_EX | LOCK_NB) < 0)
		error_sys(err, "cannot lock the scratch disk");
	else if (scratch_finish_patch(sandbox.folder, scratch, err) == 0)
		return 0;
	loaded = false;
	state_free(&state);
	vmm_open_link(&(struct buf){ 0 });
	sandbox_stop(outcome_failure(err));
	return -err->code;
}

int resume_rollback(uint64_t peer, json_object *message, struct error *err)
{
	autoclose int scratch = -1;
	struct machine machine;
	struct error ignored;

	if (!process_main_runs() || !sandbox.plan.keep)
		return error_set(err, ESRCH, "the sandbox is not running");
	if (!grants_are_settled())
		return error_set(err, EAGAIN, "a grant to the sandbox is just taking effect");
	if (settling.patience.active)
		settle(NULL);
	if (vmm_set_paused(true, err) < 0)
		return -err->code;

	/* The old guest goes only once the new one is there, so for a moment both are. */
	governor_lend_memory(true);
	int result = load_beside(json_get(message, "restore"), &machine, &scratch, err);
	if (result == 0)
		vmm_replace(&machine);
	governor_lend_memory(false);
	if (result < 0) {
		vmm_set_paused(false, &ignored);
		return result;
	}
	if (finish_disk(scratch, err) < 0)
		return -err->code;

	flow_end_all("rollback");
	process_end_execs(outcome_imposed(CAUSE_ROLLBACK));
	mount_restart_brokers();
	settling.peer = peer;
	settling.reply = message_reply(json_get_int(message, "id", 0), NULL);
	resume_guest();
	return 0;
}
