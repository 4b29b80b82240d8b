/*
 * Holds the sandbox to its ceilings, which are those of `sandbox.plan` and may change while it
 * runs. All of it works with no help from the guest. These are the calls that the rest of the shim
 * makes.
 */
#pragma once

#include "common/channel.h"

/* Before the VMM or any broker starts. */
int limits_start(struct error *err);
/* After each turn of the loop. */
void limits_note_step(void);
/* The VMM has been sent its SIGKILL. */
void limits_note_stopping(void);
/* The VMM is dead, and its cgroup is about to go. Adds to the figures of the exit's record. */
void limits_finish(json_object *figures);

/*
 * The "update" message: {"ceilings"}, which the daemon has admitted, and "check" to change nothing.
 * The reply gets "notes", for the user.
 */
int limits_update(json_object *message, json_object *reply, struct error *err);
/* What the sandbox uses now. The keys are listed in docs/ceilings.md. */
json_object *limits_stats(void);

/* Counts a record. Returns how many milliseconds one that the guest asked for must wait. */
uint64_t limits_charge_record(bool may_wait);
