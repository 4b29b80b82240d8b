#include "runtime/shim/checkpoint/resume.h"

#include <stdio.h>
#include <sys/file.h>

#include "common/handover.h"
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
			 json_object *restore, struct machine *machine, struct error *err)
{
	CLEANUP(file_close_all) struct buf fds = { 0 };
	struct snapshot_trailer newest;
	int fd = -1;

	JSON_FOREACH(name, json_get(restore, "memory")) {
		if ((fd = open_part(json_object_get_string(name.value), O_RDONLY, err)) < 0)
			return fd;
		buf_add(&fds, &fd, sizeof fd);
	}
	config->size = (struct plan_size){ json_get_int(restore, "guest_memory", 0),
					   json_get_int(restore, "vcpus", 0) };
	config->scratch_restored = config->stays_still = true;
	if (snapshot_read_trailer(fd, &newest, err) < 0 ||
	    backend->restore(config, (const void *)fds.data, fds.length / sizeof fd, machine, err) <
		    0)
		return -err->code;

	const char *scratch = json_get_string(restore, "scratch", NULL);
	if (backend->pause(machine, err) < 0)
		return machine_abandon(machine, err);
	if (scratch && renameat(sandbox.folder, scratch, sandbox.folder, FILE_SCRATCH) < 0) {
		error_sys(err, "cannot replace the scratch disk");
		return machine_abandon(machine, err);
	}
	if (scratch)
		fsync(sandbox.folder);
	save_note_restored(newest.id);
	return 0;
}

int resume_load(const struct backend *backend, const struct machine_config *config,
		json_object *restore, struct machine *machine, struct error *err)
{
	autoclose int fd = open_part(json_get_string(restore, "state", NULL), O_RDONLY, err);
	struct machine_config adjusted = *config;

	if (fd < 0 || state_read(fd, &state, err) < 0 ||
	    start_machine(backend, &adjusted, restore, machine, err) < 0) {
		state_free(&state);
		return -err->code;
	}
	http_secret_inherit_placeholders(state.placeholders);
	loaded = true;
	return 0;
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

	*scratch = open_part(json_get_string(restore, "scratch", NULL), O_RDWR, err);
	if (*scratch < 0)
		return *scratch;
	if (flock(*scratch, LOCK_EX | LOCK_NB) < 0)
		return error_sys(err, "cannot lock the new scratch disk");
	config.disks[WIRE_DISK_SCRATCH].fds = scratch;
	return resume_load(vmm_backend(), &config, restore, machine, err);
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

	flow_end_all("rollback");
	process_end_execs(outcome_imposed(CAUSE_ROLLBACK));
	mount_restart_brokers();
	settling.peer = peer;
	settling.reply = message_reply(json_get_int(message, "id", 0), NULL);
	resume_guest();
	return 0;
}
