/*
 * The files that the guest knows, and the names under which it knows them. A node holds no
 * descriptor and grants nothing: it is a way to spell a path, which source.h checks on every use.
 * No I/O happens here.
 */
#pragma once

#include <linux/limits.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "common/base.h"

/* Inode numbers are reused, so the type and the time of birth are part of what a file is. */
struct identity {
	uint64_t device, inode, birth, type;
};

struct name {
	struct node *folder;
	const char *text;
	struct node *node; /* NULL if the guest was told that the name does not exist */
	bool cached;       /* the guest has looked it up since it was last invalidated */
	LIST_ENTRY(name) in_folder, of_node;
	char storage[];
};

struct node {
	struct identity identity;
	uint32_t id;
	int watch;        /* an inotify watch, or 0 */
	uint64_t lookups; /* the references that the guest has yet to forget */
	uint64_t stamp;   /* the version of the file that the guest's caches hold; 0 if unknown */
	bool cached;      /* the guest has used it since it was last invalidated */
	bool invalidated; /* ever */
	LIST_HEAD(names_of, name) names; /* several for hard links, none once unlinked */
	LIST_HEAD(names_in, name) entries;
	LIST_HEAD(handles_on, handle) handles;
	struct locks *locks;
};

struct identity node_identity(const struct statx *status);
bool node_is(const struct node *node, const struct statx *status);

/* The first node made is the root. NULL at the limit. */
struct node *node_new(const struct statx *status);
/* One from a checkpoint, whose id is above all others. It is no file until node_bind. */
NEVER_NULL struct node *node_revive(uint32_t id, mode_t type);
/* False if it is another file already, or of another type, or if another node is this file. */
bool node_bind(struct node *node, const struct statx *status);
/* Also frees the names of it and in it. */
void node_free(struct node *node);
/* Keeps node_find from returning it: its inode number now belongs to another file. */
void node_retire(struct node *node);

struct node *node_get(uint64_t id);
struct node *node_find(const struct statx *status);
uint32_t node_last_id(void);
/* Whether nodes or names are close to their limits. */
bool node_tables_tight(void);

struct name *node_find_name(struct node *folder, const char *text);
/* Points a name at a node, or at nothing, and makes it the node's first. NULL at the limit. */
struct name *node_set_name(struct node *folder, const char *text, struct node *node);
/* NULL is harmless. */
void node_drop_name(struct name *name);

/*
 * Spells the path from the root to `folder`, and on to `text` unless that is NULL. The root is ".".
 * Returns -ESTALE if a name on the way is gone, or -ENAMETOOLONG.
 */
int node_path(const struct node *folder, const char *text, char path[PATH_MAX]);
