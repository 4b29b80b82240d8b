/* Finds what `podman login` or `docker login` saved for a registry. Nothing is ever written. */
#pragma once

#include "common/json.h"
#include "images/reference.h"

/* Gives a pull's "credentials", or NULL. `file`, unless it is NULL, is the only one that is read.
 */
int credentials_find(const struct image_reference *reference, const char *file, json_object **out,
		     struct error *err);
