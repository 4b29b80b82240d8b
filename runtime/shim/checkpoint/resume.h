/*
 * Runs a guest from a checkpoint, under the grants of the moment. The daemon has checked the files
 * that a "restore" object names, in the sandbox's folder:
 *
 *   {"memory": [oldest first], "state", "scratch", "guest_memory", "vcpus"}
 *
 * "scratch" is a disk that has been built from the checkpoint. It takes the place of the sandbox's
 * own only once the VMM has accepted the rest, so that a refusal changes nothing. A
 * rollback may have a "patch" (patch.h) instead.
 */
#pragma once

#include "runtime/backend/backend.h"

/* For a launch: gives a paused machine, which resume_guest lets run. */
int resume_load(const struct backend *backend, const struct machine_config *config,
		json_object *restore, struct machine *machine, struct error *err);
bool resume_is_loaded(void);
/* The grants have started, and any client of the main process has come. */
void resume_guest(void);

/* A "rollback" message. It is answered once the guest has caught up, or has had long enough. */
int resume_rollback(uint64_t peer, json_object *message, struct error *err);

/* Whether a launch's guest has yet to say that its clock is set and its mounts are in place. */
bool resume_is_launching(void);
void resume_note_synced(void);
void resume_note_progress(void);
