/*
 * A memory checkpoint of an engine's container, as the folder that the engine keeps. It depends on
 * nothing else but the container's own files. Each part is a file that is named by its digest, and
 * inventory.img, which Podman looks for, is JSON:
 *
 *   {"format", "version", "checkpoint": {"step", "container"}, "digest"}
 *
 * "digest" covers "checkpoint", and "container" has what a restored one must agree in.
 */
#pragma once

#include "daemon/sandbox/prepare.h"
#include "daemon/sandbox/sandbox.h"

/* The body has the "folder". The sandbox is not busy. */
void folder_save(struct request *request, struct sandbox *sandbox);
/*
 * For a launch whose facts' "from" has a "folder": checks it, copies it into the sandbox's own
 * checkpoints, and gives "from" its "id". Blocks.
 */
int folder_load(struct preparation *preparation, struct error *err);
