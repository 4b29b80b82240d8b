/* What `sandbox-image` gives up before it reads a byte of its source. */
#pragma once

#include "common/landlock.h"

/* Leaves it the listed paths and its descriptors; no socket, no new process, no program. */
int confine(const struct landlock_path *paths, size_t count, struct error *err);
