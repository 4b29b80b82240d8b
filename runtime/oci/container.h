/* What sandbox-runtime remembers of a container between its runs: ROOT/ID/state.json. */
#pragma once

#include "common/cgroup.h"
#include "common/channel.h"

struct container {
	char *id;
	char *folder;
	/*
	 * From the start: "bundle", "rootfs", "created", "home", "cgroups", and from config.json
	 * "annotations", "hooks", "process" and "cpu". Once it is admitted, unless it is a pause
	 * container: "sandbox", its folder in the daemon's state, and "uid". Once the stand-in
	 * runs: "pid" and "pid_start". "stage" is "creating", "created" or "running".
	 */
	json_object *state;
};

#define autocontainer CLEANUP(container_free)

int container_check_id(const char *id, struct error *err);
/* Claims the id. */
int container_new(const char *root, const char *id, struct container *container, struct error *err);
/* -ENOENT if there is none. From then on, "the daemon" is the one that created it. */
int container_load(const char *root, const char *id, struct container *container,
		   struct error *err);
/* Keeps out other commands that rewrite its state, until the descriptor is closed. May give -1. */
int container_lock(const char *root, const char *id);
int container_save(const struct container *container, struct error *err);
void container_free(struct container *container);

/* Notes the stand-in in a way that a later process with the same pid does not match. */
void container_set_pid(const struct container *container, pid_t pid);
/* A pidfd for the stand-in. -ESRCH if the container has stopped. */
int container_open_stand_in(const struct container *container, struct error *err);
void container_set_cgroup(const struct container *container, const struct cgroup *cgroup);
struct cgroup container_cgroup(const struct container *container);
/* Its folder in the daemon's state, or NULL if it has no guest. */
const char *container_sandbox(const struct container *container);

/* Takes over the message, and waits for the shim's reply. -ESRCH if the container has stopped. */
int container_ask(const struct container *container, json_object *message, struct error *err);
/* "creating", "created", "running", "paused" or "stopped". */
const char *container_status(const struct container *container);
/* As `state` prints it, and as a hook reads it. */
json_object *container_describe(const struct container *container, const char *status);
int container_run_hooks(const struct container *container, const char *stage, const char *status,
			struct error *err);

/* Ends the guest and the stand-in, and waits for both. */
int container_stop(const struct container *container, struct error *err);
/* Does that, removes it, and runs its poststop hooks. */
int container_destroy(const struct container *container, struct error *err);
