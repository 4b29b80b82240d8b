/* Finds one image among the hostile documents of an OCI layout or a `docker save` archive. */
#pragma once

#include "images/pack/layout.h"

struct manifest {
	struct member config;
	struct member layers[IMAGE_MAX_LAYERS];
	size_t layer_count;
};

/* Whether this is a layout at all, and not just a root. */
bool manifest_present(const struct layout *layout);
/* `name` chooses among several images, by their names or else their tags. */
int manifest_find(const struct layout *layout, const struct image_name *name, struct manifest *out,
		  struct error *err);
/* Starts at the index or manifest with this digest, so that all that it finds is pinned by it. */
int manifest_find_digest(const struct layout *layout, const char *digest, struct manifest *out,
			 struct error *err);
