/* The sandbox's VMM and its cgroup: starts them, watches them, and says why they ended. */
#pragma once

#include "common/cgroup.h"
#include "common/channel.h"
#include "runtime/shim/outcome.h"

/*
 * Opens the sandbox's link. `gone` is called once the VMM is dead, all that it sent has been read,
 * and its cgroup is removed. It gets what the host saw, and takes over an object of usage figures.
 */
int vmm_start(struct message *launch, void (*gone)(struct outcome observed, json_object *usage),
	      struct error *err);
void vmm_stop(void);
/* The guest stands still, and all else goes on: it can be revoked from and killed. */
int vmm_set_paused(bool paused, struct error *err);
bool vmm_is_paused(void);
/* Brokers join it too. */
const struct cgroup *vmm_cgroup(void);
/* The link has closed. */
void vmm_note_link_lost(void);
/* Sets "vmm_pid" and "guards". */
void vmm_describe(json_object *object);
