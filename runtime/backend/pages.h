/*
 * A guest's memory, reached from outside its VMM, which so never holds a snapshot that it could
 * write. A VMM that lies about the address or about what changed spoils only its own snapshot.
 * Private to runtime/backend.
 */
#pragma once

#include <sys/types.h>

#include "runtime/backend/snapshot.h"

struct pages {
	pid_t pid;
	uint64_t address; /* in the VMM */
	uint64_t count;   /* a multiple of 512 */
	uint8_t *changed; /* a bit for each, since the last commit */
	/* For a VMM that keeps no log of writes: each page's hash when last seen, or zero. */
	uint64_t *hashes;
	uint64_t seed;
	bool soft_dirty; /* the kernel is marking writes for us */
};

void pages_init(struct pages *pages, pid_t pid, uint64_t memory, bool hashed);
void pages_free(struct pages *pages);

/* The VMM is stopped. `log` has a bit for each page that may have changed, or is NULL for all. */
int pages_find_changes(struct pages *pages, const uint8_t *log, struct error *err);
int pages_save_changes(const struct pages *pages, struct snapshot_writer *writer,
		       struct error *err);
void pages_forget_changes(struct pages *pages);

/* Its context is a struct pages. What it writes does not count as a change. */
snapshot_sink pages_load;
