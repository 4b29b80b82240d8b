/* Readies a checkpoint for a shim to run (runtime/shim/checkpoint/resume.h). These block. */
#pragma once

#include "common/handover.h"
#include "daemon/checkpoint/tree.h"
#include "policy/plan.h"

/* In the sandbox's folder, until a shim has made it the scratch disk. */
#define RESTORE_SCRATCH FILE_SCRATCH ".new"

/* Refuses one that this host cannot run, or that does not fit within the ceilings. */
int restore_check(json_object *step, const struct ceilings *ceilings, struct error *err);
/*
 * The same; then checks every byte that it needs, builds its disk, and gives a "restore" object.
 * `base` is "", or the id of the step that a running guest went on from, whose disk may be patched.
 */
int restore_prepare(const struct tree *tree, json_object *step, const struct ceilings *ceilings,
		    const char *base, json_object **restore, struct error *err);
/*
 * For a launch. The facts' "from" names the checkpoint by "tag" or by "id". It is completed, and
 * the other facts become those of the checkpoint's guest. A portable one gives no `restore`.
 */
int restore_for_launch(const char *id, const char *folder, const struct ceilings *ceilings,
		       json_object *facts, json_object **restore, struct error *err);
/* Removes that disk, if no shim took it. */
void restore_abandon(const char *folder);
