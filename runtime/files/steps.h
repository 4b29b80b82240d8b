/*
 * A list of edits to the project, and the file that keeps it with the old contents: the journal
 * while they are made, and what undo works from afterwards. Only the host writes that file.
 */
#pragma once

#include "runtime/files/node.h"

/* What tells a file from an edited or replaced one. */
struct stamp {
	uint64_t inode, size;
	int64_t seconds, nanoseconds;
	uint32_t mode, uid, gid, unused;
};

struct step {
	const char *path;
	struct node before, after; /* `before` can be read only in a list that steps_load gave */
	struct stamp found, staged;
	uint8_t hash[NODE_HASH_SIZE]; /* of `after` */

	/* These are not stored. */
	bool orphan;                  /* its folder is not in the project */
	bool dropped;                 /* it turned out to have nothing to do */
	bool keeps_bytes;             /* only the mode changes */
	const struct stamp *restores; /* an undo gives back this owner and mode */
};

struct steps {
	struct step *list; /* in tree order */
	size_t count;
};

struct stamp steps_stamp(const struct stat *status);
struct step *steps_find(const struct steps *steps, const char *path);

int steps_begin(FILE *out, struct error *err);
int steps_put(FILE *out, const struct step *step, const struct node *before, struct error *err);
/* The list lasts as long as the process, and needs `in` to stay open. */
int steps_load(FILE *in, struct steps *out, struct error *err);
