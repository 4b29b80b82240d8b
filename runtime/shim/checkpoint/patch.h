/*
 * A rollback that changes the scratch disk in place (common/scratch.h). The daemon has checked the
 * files that its "patch" object names:
 *
 *   {"base", "disk": [oldest first], "shared", "left": [...]}
 *
 * "base" is the snapshot that the guest went on from. Its disk has the first "shared" of those
 * files, and then the ones in "left". So only the rest of both, and what the VMM has written, can
 * differ.
 */
#pragma once

#include "common/json.h"

/* Leaves the guest paused. Gives a draft, or -EBUSY if the disk must be built anew. */
int patch_draft(json_object *patch, int disk, struct error *err);

/* Opens the files of the sandbox's folder that an array names, and adds them to an int[]. */
int patch_open_files(json_object *names, struct buf *fds, struct error *err);
