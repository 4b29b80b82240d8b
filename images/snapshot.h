/*
 * A snapshot is a project folder as it was when a sandbox started: the disk that the guest overlays
 * at /workspace, and the base that its changes are compared with. No guest wrote a byte of it.
 * `sandbox-image snapshot` makes one; it is also a store that holds the one image SNAPSHOT_IMAGE.
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"

#define SNAPSHOT_IMAGE "workspace"

struct snapshot;

struct snapshot_entry {
	const char *path; /* relative, with no leading "./"; lasts until snapshot_close */
	mode_t mode;      /* a regular file, a folder or a symbolic link */
	uint64_t size;    /* of a file's contents or a link's target */
	size_t index;
};

/* Opens all that it will need, so that a jail can be entered afterwards. */
int snapshot_open(const char *folder, struct snapshot **out, struct error *err);
void snapshot_close(struct snapshot **snapshot);

/* Entries are sorted so that all that lies beneath a folder directly follows it. */
size_t snapshot_count(const struct snapshot *snapshot);
struct snapshot_entry snapshot_at(const struct snapshot *snapshot, size_t index);
bool snapshot_find(const struct snapshot *snapshot, const char *path, struct snapshot_entry *out);

/* Reads exactly `size` bytes of a file's contents or a link's target. */
int snapshot_read(const struct snapshot *snapshot, const struct snapshot_entry *entry,
		  uint64_t offset, void *data, size_t size, struct error *err);
