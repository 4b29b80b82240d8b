/*
 * Keeps the guest's caches true. What inotify watches may be cached for long, and is invalidated
 * when the host changes it; everything else only briefly. Nothing is enforced by this: a guest that
 * ignores it misleads only itself.
 */
#pragma once

#include "runtime/broker/node.h"

/* Runs before the jail. Returns a descriptor to poll, or -1 if nothing can be watched. */
int cache_init(void);

/* Watches a folder or the root, if it can. Returns true if it only now began to. */
bool cache_watch(struct node *node, int fd);
/* Frees the node if the guest has forgotten it and has no handle on it. */
void cache_release(struct node *node);

/* How many seconds the guest may keep a node's attributes, or a name, which may be NULL. */
unsigned cache_node_seconds(const struct node *node, const struct statx *status);
unsigned cache_name_seconds(const struct name *name);

/* Whether the node, which may be NULL, is this file as the guest last saw it. */
bool cache_is_current(const struct node *node, const struct statx *status);
/* Invalidates the node if it has changed since the guest last saw it. */
void cache_check(struct node *node, const struct statx *status);
/* Notes that the guest itself made the file what it is. `status` may be NULL. */
void cache_adopt(struct node *node, const struct statx *status);
void cache_invalidate(struct node *node);
/* The same for a name, and the node that it leads to. */
void cache_invalidate_name(struct name *name);
/* Makes the next reply wait in the guest until the node's invalidations have taken effect. */
void cache_barrier(const struct node *node);

/* What a request changed: a node, or a name in it. The guest need not be told of its own change. */
struct cache_echo {
	const struct node *node;
	const char *text;
};

/* Handles the events that are waiting, less the echoes. */
void cache_sync(const struct cache_echo *echoes, size_t count);
