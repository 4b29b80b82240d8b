/* The sandbox's VMM and its cgroup: starts them, watches them, and says why they ended. */
#pragma once

#include "common/cgroup.h"
#include "common/channel.h"
#include "runtime/backend/backend.h"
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

/* For checkpoints */

const struct backend *vmm_backend(void);
struct machine *vmm_machine(void);
/* Of a sandbox that is kept, for as long as its VMM runs. It has no scratch disk, kernel or init.
 */
const struct machine_config *vmm_config(void);
/* As the backend's. Whatever the result, the guest is then paused. */
int vmm_snapshot(int fd, struct error *err);
/* Ends the VMM, and goes on with this paused one instead. */
void vmm_replace(const struct machine *machine);
/* The link of a guest that was loaded from a checkpoint stays closed until this. */
void vmm_open_link(const struct buf *unsent);
