/* Empty disks for guests to write to. The host formats one, and never looks inside it again. */
#pragma once

#include "common/error.h"

/*
 * Creates a sparse ext4 disk, and returns a descriptor for it. A durable one has a journal, and is
 * on the host's disk whole or not at all. Blocks.
 */
int disk_create(const char *path, uint64_t size, bool durable, struct error *err);
/* The same, but quicker, and with a UUID that other scratch disks have too. */
int disk_create_scratch(const char *path, uint64_t size, bool durable, struct error *err);
/*
 * Opens one that exists. Either descriptor locks the disk for as long as any copy of it is open, so
 * two guests never have it at once: this waits that long for a guest that is dying, then is -EBUSY.
 */
int disk_open(const char *path, unsigned patience_ms, struct error *err);
