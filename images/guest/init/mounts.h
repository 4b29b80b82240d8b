/* The mounts that the request lists, made in the workload's root. */
#pragma once

#include "common/base.h"

/*
 * `field` is the value of a WIRE_TAG_MOUNT, and `terminals` init's devpts in our namespace.
 * Returns -1 and sets errno, as does mounts_make_folder.
 */
int mounts_add(char *field, int terminals);
int mounts_make_folder(const char *path);
