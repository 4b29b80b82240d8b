/*
 * Every path of a workspace, in three versions: as the snapshot has it, with what was already
 * applied, and as the guest left it. A change is a difference between the last two.
 */
#pragma once

#include "runtime/files/node.h"

enum withheld {
	WITHHELD_NOT,
	WITHHELD_GIT,
	WITHHELD_BARE,
	WITHHELD_HOLDER,
	WITHHELD_SETID,
	WITHHELD_LINK,
	WITHHELD_SPECIAL,
};

struct item {
	const char *path;
	struct item *parent; /* NULL for the root, which is the first item */
	struct node original, base, guest;
	bool base_hides, guest_hides; /* the snapshot's entries beneath it do not show through */

	/* The rest is filled by review.c. */
	bool changed;
	bool holds_changes; /* somewhere beneath it */
	bool ignored;
	bool chosen;   /* at or beneath a path that the request names */
	bool selected; /* diff shows it, and apply writes it */
	bool occupied; /* something is beneath it once the selection is applied */
	uint8_t marks; /* the parts of a git repository directly in it */
	enum withheld withheld;
};

struct tree {
	struct item *items; /* in tree order */
	size_t count;
	struct snapshot *snapshot;
	FILE *applied, *changes; /* parcels, or NULL */
};

static inline struct item *tree_end(const struct tree *tree)
{
	return tree->items + tree->count;
}

/* Fills the items from the last three members. A tree lasts as long as the process. */
int tree_load(struct tree *tree, struct error *err);
struct item *tree_find(const struct tree *tree, const char *path);
const char *tree_name(const struct item *item);
/* Writes the next `applied` parcel: the base, with the selected changes made. */
int tree_write_applied(const struct tree *tree, FILE *out, struct error *err);
