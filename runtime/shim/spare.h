/*
 * A spare is a shim that was started ahead of its launch, and holds a guest that was restored from
 * a template. It has no plan, no grant and no disk of anyone's. Once it is adopted it is a shim
 * like any other, and its launch uses that guest if it names the same template.
 */
#pragma once

#include "common/channel.h"
#include "runtime/backend/backend.h"

/* Blocks until it is adopted. If it is not wanted after all, it leaves nothing, and gives false. */
bool spare_await_launch(void);

/* Under an engine: where the runtime found the container's cgroup, which we could not. */
bool spare_locate_cgroup(struct cgroup *cgroup);
/* Gives the guest to a launch that it suits, with the launch's disks. Otherwise it ends the guest.
 */
bool spare_take(const struct machine_config *config, int template, struct machine *machine);
/* Ends a guest that no launch took. */
void spare_discard(void);

/* After each turn of the loop. */
void spare_note_step(void);
/* The VMM is in the sandbox's cgroup when this succeeds. It must come before the VMM is reaped. */
int spare_settle(struct error *err);

/* What the VMM holds that the sandbox's cgroup was not charged for. */
uint64_t spare_memory(void);
/* That VMM has ended, and another has its place. */
void spare_note_replaced(void);
/* The CPU time that this cgroup had used before there was a sandbox. */
int64_t spare_cpu_us(void);
