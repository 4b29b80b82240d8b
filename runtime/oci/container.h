/* What sandbox-runtime remembers of a container between its runs: ROOT/ID/state.json. */
#pragma once

#include "common/channel.h"

struct container {
	char *id;
	char *folder;
	/*
	 * "bundle", "rootfs", "created", "annotations" and "cgroups" from the start; "sandbox", its
	 * folder in the daemon's state, once it is admitted; "pid" and "pid_start" once the
	 * stand-in runs.
	 */
	json_object *state;
};

/* Claims the id. */
int container_new(const char *root, const char *id, struct container *container, struct error *err);
/* -ENOENT if there is none. */
int container_load(const char *root, const char *id, struct container *container,
		   struct error *err);
int container_save(const struct container *container, struct error *err);
void container_free(struct container *container);

/* Notes the stand-in in a way that a later process with the same pid does not match. */
void container_set_pid(const struct container *container, pid_t pid);

/* Takes over the message, and waits for the shim's reply. -ESRCH if the container has stopped. */
int container_ask(const struct container *container, json_object *message, struct error *err);
/* "creating", "created", "running" or "stopped". */
NEVER_NULL char *container_status(const struct container *container);

/* Ends whatever is left of it, and removes it. */
int container_destroy(const struct container *container, struct error *err);
