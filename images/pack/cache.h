/* The cache of snapshots: a store for each project folder, holding its latest snapshot. */
#pragma once

#include "images/shelf.h"

struct cache_slot {
	struct shelf shelf;
	char *path;
};

/* Opens a project's store, waits for its exclusive lock, and marks it as just used. */
int cache_enter(const char *cache, const char *project, struct cache_slot *out, struct error *err);
/* Removes the store if it holds no snapshot. */
void cache_leave(struct cache_slot *slot);

/* Removes the stores that were used least recently, and are not locked, until the rest fit. */
void cache_trim(int cache);
