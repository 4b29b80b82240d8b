/*
 * Portable checkpoints: a step with no parent, whose one part is a dump that CRIU made in the
 * guest. It is hashed and never read. The step also has the "placeholders" that stood for secrets
 * in the guest. Restoring one is an ordinary launch, on an empty disk. These block.
 */
#pragma once

#include "daemon/checkpoint/task.h"
#include "daemon/sandbox/prepare.h"
#include "policy/node_checkpoints.h"

#define KIND_PORTABLE "portable"
#define PART_DUMP "dump"

static inline bool step_is_portable(json_object *step)
{
	return streq(step_get(step, "kind"), KIND_PORTABLE);
}

/* Fills in a new step, from the task's running sandbox. */
int portable_dump(struct task *task, const struct node_checkpoints *limits, json_object *step,
		  struct error *err);
/* Checks the dump, and that this host has the tools to restore it. */
int portable_check(const struct tree *tree, json_object *step, struct error *err);
/* Adds the tools and the dump to a launch, once its disks are added. */
int portable_add_to_launch(struct preparation *preparation, struct error *err);
