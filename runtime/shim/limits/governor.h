/*
 * Counts the shim's own work against the sandbox. The shim stays outside the cgroup, where neither
 * a spent quota nor the OOM killer can keep it from revoking or killing. Instead, what it uses is
 * taken off the limits of those inside.
 */
#pragma once

#include "common/error.h"
#include "policy/launch.h"

/* Bytes that the shim may hold for flows, and take nothing from the guest and its VMM. */
uint64_t governor_buffers(void);
/* Takes the cgroup's CPU time so far. Returns whether it is holding anything back. */
bool governor_adjust(int64_t cgroup_cpu_us);
/* Gives the cgroup the limits of ceilings that are about to replace the sandbox's. */
int governor_change(const struct ceilings *next, struct error *err);
/* While one guest takes the place of another, the cgroup has room for both. */
void governor_lend_memory(bool lent);
/* Takes off the cgroup's limit what the sandbox holds outside it. */
void governor_adjust_memory(void);
