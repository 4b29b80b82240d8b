/* Puts a finished image into a store under a name: all of it or, on failure, none. */
#pragma once

#include "images/shelf.h"

/*
 * Takes the store's exclusive lock, and leaves it held. `flags` are those of the blobs' stamps;
 * STAMP_VOLATILE skips every sync. `origin`, or NULL, goes into the name's record, which is given
 * if `record` is not NULL.
 */
int commit_image(const struct shelf *shelf, const struct blobs *image,
		 const struct image_name *name, unsigned flags, json_object *origin,
		 json_object **record, struct error *err);
