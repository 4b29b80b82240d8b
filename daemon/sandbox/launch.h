/* The one launch path: validate, prepare, record, and only then hand the plan to a shim. */
#pragma once

#include "daemon/sandbox/sandbox.h"

enum launch_mode {
	LAUNCH_DETACHED, /* the request is answered once the sandbox runs */
	LAUNCH_ATTACHED, /* the request's session becomes the main process's client */
};

/* The request's body is the plan, and the values of its secrets under "secrets". An engine's may
 * have a folder to "restore" (checkpoint/folder.h). */
void launch_new(struct request *request, enum launch_mode mode);
/* Whether the sandbox was created from this very plan. */
bool launch_was_asked_for(const struct sandbox *sandbox, const struct plan *plan);
/* Starts a stopped sandbox on its own disks, under the node policy of the moment. */
void launch_again(struct request *request, struct sandbox *sandbox);
/*
 * The same from one of its checkpoints, which `from` names (checkpoint/restore.h). One that has
 * never run is removed if this fails. Takes over `from`, and the values of any `secrets`.
 */
void launch_restored(struct request *request, struct sandbox *sandbox, json_object *from,
		     json_object *secrets);
int launch_check_name_is_free(const char *name, struct error *err);
