/*
 * Visits a folder on the host in an order that depends only on its names: sorted by their bytes,
 * each folder directly before what is in it. The folder may change meanwhile; no link is followed.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

struct walk_entry {
	int dir;
	const char *name; /* in `dir`; "." for the top */
	const char *path; /* from the top, for which it is empty */
	struct stat status;
};

/* -ENOENT says that the entry has gone, and the walk goes on. */
typedef int walk_visitor(const struct walk_entry *entry, void *context, struct error *err);

/* Meeting the folder `own`, which is where the result goes, is an error. Errors name the path. */
int walk_folder(int top, int own, walk_visitor *visit, void *context, struct error *err);

/* Opens a regular file and gives its present status. -ENOENT if it is gone or is no longer one. */
int walk_open_file(int dir, const char *path, struct stat *status, struct error *err);
/* Gives a link's target in `target`, which has room for PATH_MAX bytes. */
int walk_read_link(const struct walk_entry *entry, char *target, struct error *err);
/* Opens a path that must not lead out of `dir`; `resolve` adds to openat2's flags. */
int walk_open_beneath(int dir, const char *path, uint64_t resolve);
