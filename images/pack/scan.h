/*
 * A scan is the catalog of a project folder as it is now, before any file is read. A file that
 * looks as it did in the previous catalog points at the data that was stored then.
 */
#pragma once

#include <sys/stat.h>

#include "images/catalog.h"

/* As an entry's `blob`: the file must be read. */
#define SCAN_UNREAD UINT8_MAX
#define SCAN_SKIPPED_MAX 20

struct scan {
	struct buf entries; /* of struct catalog_entry */
	struct buf text;
	bool changed;
	char **skipped; /* the first few sockets, devices and FIFOs */
	size_t skipped_count;
};

/* `own` is as for walk_folder. */
int scan_folder(int top, int own, const struct catalog *previous, struct scan *out,
		struct error *err);
void scan_free(struct scan *scan);

static inline struct catalog_entry *scan_first(const struct scan *scan)
{
	return (struct catalog_entry *)scan->entries.data;
}

static inline size_t scan_count(const struct scan *scan)
{
	return scan->entries.length / sizeof(struct catalog_entry);
}

static inline struct catalog_entry *scan_end(const struct scan *scan)
{
	return scan_first(scan) + scan_count(scan);
}

/* Sets the fields that come from the host. */
void scan_describe(struct catalog_entry *entry, const struct stat *status);
/* Points an entry at stored data, in the blob that the content gives as its layer. */
void scan_place(struct scan *scan, struct catalog_entry *entry, const struct content *content);
