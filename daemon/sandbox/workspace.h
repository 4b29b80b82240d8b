/*
 * The changes in a sandbox's workspace. They go from the guest to sandbox-files, which reads them
 * in its jail, by a pipe that the daemon only passes on. All but the first two block.
 */
#pragma once

#include "daemon/sandbox/sandbox.h"

/* In the sandbox's folder. */
#define WORKSPACE_SNAPSHOT "snapshot"

/* What a worker needs to know of the sandbox, which may end meanwhile. */
struct workspace {
	char *id, *name, *folder, *project;
	char **mount_points; /* of the launch, relative to the workspace */
	uint64_t max_bytes;
	int client; /* as in struct helper */
};

struct workspace workspace_of(const struct sandbox *sandbox, int client);
void workspace_free(struct workspace *workspace);

/* Packs the project into the folder. Gives {"digest", "files", "bytes", "skipped_count"} and more.
 */
int workspace_snapshot(const char *project, const char *folder, const struct helper *client,
		       json_object **result, struct error *err);
/* The sandbox is about to run again, so what was collected from it will go stale. */
void workspace_note_restart(const char *folder);
/* Whether its changes have ever been collected, and whether an apply was cut short. */
bool workspace_was_collected(const char *folder);
bool workspace_needs_recovery(const char *folder);

/* Brings the stored copy of the changes up to date. */
int workspace_collect(const struct workspace *workspace, struct error *err);
/* Runs a verb of sandbox-files on that copy. `options` gains its paths; its report goes to
 * `report`. */
int workspace_run(const struct workspace *workspace, const char *verb, json_object *options,
		  int report, json_object **result, struct error *err);
/* The same for "apply" and "undo", which are never cancelled, and are recovered from if they die.
 */
int workspace_change(const struct workspace *workspace, const char *verb, json_object *options,
		     int report, json_object **result, struct error *err);
int workspace_recover(const struct workspace *workspace, struct error *err);

/* The digest of the changes that `diff` last showed, until they are applied. NULL for none. */
char *workspace_get_shown(const struct workspace *workspace);
int workspace_set_shown(const struct workspace *workspace, const char *digest, struct error *err);
