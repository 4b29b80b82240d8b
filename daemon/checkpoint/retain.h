/*
 * Which steps of a tree stay. `base` is the id of the one that the running guest's next checkpoint
 * will follow, or "". These change only the tree in memory, and add files to it.
 */
#pragma once

#include "daemon/checkpoint/tree.h"
#include "policy/node_checkpoints.h"

/* Refuses, before any work is done, a checkpoint that there is no room for. */
int retain_check_room(const struct tree *tree, const struct node_checkpoints *limits, bool replaces,
		      struct error *err);
/* After one was added as `base`: gives up the oldest automatic ones as need be, or refuses. */
int retain_within(struct tree *tree, const struct node_checkpoints *limits, const char *base,
		  json_object *dropped, struct error *err);
/* Frees all that only steps without a tag need. */
int retain_compact(struct tree *tree, const char *base, struct error *err);
