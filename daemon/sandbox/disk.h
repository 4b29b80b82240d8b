/* Empty disks for guests to write to. The host formats one, and never looks inside it again. */
#pragma once

#include "common/error.h"

/*
 * Creates a sparse ext4 disk, and returns a descriptor for it. A durable one has a journal, and is
 * on the host's disk whole or not at all. Blocks.
 */
int disk_create(const char *path, uint64_t size, bool durable, struct error *err);
