/* Image names as people write them: [HOST[:PORT]/]PATH[:TAG][@DIGEST]. None is trusted. */
#pragma once

#include "common/error.h"

#define IMAGE_NAME_MAX 220
/* How the error starts when a name leads to nothing in the store. */
#define IMAGE_MISSING "there is no image "

struct image_name {
	char text[IMAGE_NAME_MAX + 1];
};

/* Gives the store's one spelling, without the tag "latest" or any tag before a digest. */
int image_name_parse(const char *text, struct image_name *out, struct error *err);
/* The tag, or "latest". */
const char *image_name_tag(const struct image_name *name);
/* The registry's digest that it is pinned to, or NULL. */
const char *image_name_digest(const struct image_name *name);
/* Whether this is "sha256:" and 64 lower-case digits. */
bool image_name_is_digest(const char *text);
