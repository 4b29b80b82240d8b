/* A new sandbox that is made from a checkpoint: a fork, or an import. */
#pragma once

#include "common/strv.h"
#include "daemon/checkpoint/task.h"

/* Adds an unlisted, busy sandbox with the body's "name". If it cannot, it answers and gives NULL.
 */
struct sandbox *offspring_reserve(struct request *request);

/*
 * Blocks. Gives its folder a plan and facts like these, with the "name" and any "labels" and
 * ceilings in the request's body, and holds its image. The stored plan's grants count for nothing.
 */
int offspring_settle(const struct sandbox *child, json_object *body, json_object *plan,
		     json_object *facts, struct error *err);
/* The files of the workspace's snapshot in a sandbox's folder, relative to that folder. */
char **offspring_list_workspace(const char *folder);
/* Whether it could be one of those. If so, makes the folders that it lies in. */
int offspring_make_room(const char *folder, const char *path, struct error *err);

/* POST /v1/sandboxes/NAME/fork, once the parent is not busy. */
void offspring_fork(struct request *request, struct sandbox *parent);
