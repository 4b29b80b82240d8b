/*
 * A snapshot's catalog lists its entries, where their bytes are, and what they looked like on the
 * host. It is a header, the entries, and then their text, in the host's byte order.
 */
#pragma once

#include <time.h>

#include "images/content.h"
#include "images/shelf.h"

#define CATALOG_VERSION 1

struct catalog_header {
	uint64_t version, count;
};

enum catalog_flags {
	CATALOG_HOLES = 1,
	CATALOG_UNSETTLED = 2, /* it could have changed since, and kept its times */
};

struct catalog_entry {
	uint64_t size, inode;
	struct timespec mtime, ctime;
	uint32_t path;  /* an offset into the text */
	uint32_t extra; /* another: of a link's target or, with CATALOG_HOLES, of a chunk map */
	uint32_t block;
	uint16_t mode;
	uint8_t blob; /* which of the snapshot's blobs holds the data */
	uint8_t flags;
};

/* The first entry is the top folder, whose path is empty. A zeroed catalog has no entry. */
struct catalog {
	const struct catalog_entry *entries;
	size_t count;
	const char *text;
	void *mapping;
	size_t size;
};

/* Maps the last of a snapshot's blobs. */
int catalog_map(const struct blobs *blobs, struct catalog *out, struct error *err);
void catalog_unmap(struct catalog *catalog);
/*
 * For one that may have come in an imported checkpoint, whose digests vouch for nothing. Once it
 * passes, every offset lies in the text, and the paths are plain, in order and in their folders.
 */
int catalog_check(const struct catalog *catalog, size_t blob_count, struct error *err);

/* The order of the entries: by bytes, but with '/' before all others. */
int catalog_compare(const char *a, const char *b);
struct content catalog_content(const struct catalog_entry *entry, const char *text);
