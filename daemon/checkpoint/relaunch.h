/*
 * Rolls a running sandbox back to a portable checkpoint, which takes a new launch. Whether CRIU can
 * restore a dump is known only once it has tried, so the guest is first saved as it is, and is
 * brought back if that fails.
 */
#pragma once

#include "daemon/checkpoint/task.h"

/* For a rollback's first half, once it has found its step: takes the rest of the task over. */
int relaunch_check(struct task *task, struct error *err);
