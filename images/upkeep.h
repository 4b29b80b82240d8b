/* Looks after a store as a whole. Everything here blocks, as in store.h. */
#pragma once

#include "images/store.h"

/*
 * Hashes every file of the named images, or of all, whatever their stamps say; a damaged file then
 * stops a launch too. Adds {"name", "digest", and "errors" if there are any} for each to `report`.
 */
int upkeep_verify(const char *store, char *const *names, json_object *report, struct error *err);

/*
 * Removes the names whose record is damaged and, with `all`, those whose digest is not in `in_use`
 * and is not held. Gives them as "removed" in `result`, and the bytes as "freed".
 */
int upkeep_prune(const char *store, bool all, char *const *in_use, json_object *result,
		 struct error *err);

/* The bytes that the store's images take together. */
int upkeep_size(const char *store, uint64_t *size, struct error *err);
