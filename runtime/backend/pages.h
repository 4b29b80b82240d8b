/*
 * A guest's memory, reached from outside its VMM, which so never holds a snapshot that it could
 * write. A VMM that lies about the address or about what changed spoils only its own snapshot.
 * Private to runtime/backend.
 */
#pragma once

#include <sys/types.h>

#include "common/snapshot.h"

struct pages {
	pid_t pid;
	uint64_t address; /* in the VMM */
	uint64_t count;   /* a multiple of 512 */
	uint8_t *changed; /* a bit for each, since the last commit */

	enum {
		PAGES_UNDECIDED,
		PAGES_LOGGED,  /* by the VMM */
		PAGES_WATCHED, /* by the kernel: pages_watch.h */
		PAGES_HASHED,
	} method;
	int watch;
	uint64_t *hashes; /* each page's when last seen, or zero */
	uint64_t seed;
	bool soft_dirty; /* the kernel is marking the pages that are worth hashing */
};

#define PAGES_NO_WATCH (-1)

void pages_init(struct pages *pages, pid_t pid, uint64_t memory);
/* Needs `address`. Chooses the method, the first time. PAGES_NO_WATCH says that the VMM logs. */
void pages_follow(struct pages *pages, int pidfd, int watch_fd);
void pages_free(struct pages *pages);

/* The VMM is stopped. `log` has a bit for each page that may have changed, or is NULL for all. */
int pages_find_changes(struct pages *pages, const uint8_t *log, struct error *err);
int pages_save_changes(const struct pages *pages, struct snapshot_writer *writer,
		       struct error *err);
void pages_forget_changes(struct pages *pages);

/* Its context is a struct pages. Once that is finished, what it wrote counts as no change. */
snapshot_sink pages_load;
int pages_finish_loading(const struct pages *pages, struct error *err);
