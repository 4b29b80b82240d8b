/* Reads a stored image back into a pack, to build on it, compare it or export it. */
#pragma once

#include "images/pack/pack.h"

struct loaded {
	struct pack pack;   /* holds the image's layers */
	struct image image; /* less the descriptors of those */
};

#define LOADED_NONE                      \
	{                                \
		.pack.draft = DRAFT_NONE \
	}

/* `reference` may be NULL, for an empty image. The caller frees `out` either way. */
int load_image(const struct shelf *shelf, const char *reference, struct loaded *out,
	       struct error *err);
void load_free(struct loaded *loaded);
#define autoloaded CLEANUP(load_free)
