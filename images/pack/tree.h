/*
 * The tree of an image, in memory, as layers are applied to it. Paths and attributes are hostile:
 * links resolve inside the tree, nothing recurses, and its memory is bounded.
 */
#pragma once

#include <sys/stat.h>

#include "images/content.h"

struct inode {
	struct content content; /* its size is also that of a link's target */
	const char *target;
	const char *xattrs; /* as EROFS stores them */
	int64_t mtime;
	uint32_t mtime_nsec, xattrs_size;
	uint32_t mode, uid, gid;
	uint32_t device;
	uint32_t links, nid; /* for the EROFS writer */
};

enum mark {
	MARK_NONE,
	MARK_KEPT,
	MARK_READ, /* kept, and looked into */
};

struct node {
	const char *name;
	struct inode *inode;               /* NULL once it is removed */
	struct node *parent;               /* the root is its own */
	void *children;                    /* for tsearch */
	struct node *older;                /* chains every node, for tree_free */
	uint32_t first_child, child_count; /* in the result of tree_list */
	uint16_t name_length;
	uint16_t layer; /* the last that wrote this node or one beneath it */
	uint16_t floor; /* what layers below this one put beneath the node is hidden */
	uint8_t mark;
};

struct tree {
	struct node *root, *newest;
	uint16_t layer; /* the one being applied */
	bool marking;
	size_t entries, memory;
	struct slab *slab;
};

void tree_init(struct tree *tree);
void tree_free(struct tree *tree);
/* A copy that lasts as long as the tree, and counts towards its limit. */
NEVER_NULL void *tree_keep(struct tree *tree, const void *data, size_t size);

/*
 * Puts a copy of the inode, its target and its attributes at a path, and creates missing parents.
 * A folder that meets a folder keeps what is in it; anything else is replaced.
 */
int tree_put(struct tree *tree, const char *path, const struct inode *inode, struct error *err);
int tree_link(struct tree *tree, const char *path, const char *existing, struct error *err);
/* For a tree that was checked when it was first made. The inode is one that the tree keeps. */
struct node *tree_add(struct tree *tree, struct node *folder, const char *name, size_t length,
		      struct inode *inode);
/* Hides what earlier layers put at `name` in a folder or, if `name` is NULL, anywhere in it. */
int tree_hide(struct tree *tree, const char *folder, const char *name, struct error *err);

/* Follows links. NULL if there is nothing at the path. */
const struct inode *tree_find(struct tree *tree, const char *path);
/* The same, and if there is, marks every folder and link on the way as kept. */
struct node *tree_mark(struct tree *tree, const char *path);
/* Absolute, and with no link in it. */
NEVER_NULL char *tree_path(const struct node *node);
/* The name of the folder at the top, if there is nothing else there; otherwise NULL. */
const char *tree_only_folder(struct tree *tree);
/* Every visible node, root first. The children of a folder are together, and sorted by name. */
NEVER_NULL struct node **tree_list(struct tree *tree, size_t *count);
