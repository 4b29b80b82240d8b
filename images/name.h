/* Image names as people write them: [HOST[:PORT]/]PATH[:TAG]. The text is not trusted. */
#pragma once

#include "common/error.h"

#define IMAGE_NAME_MAX 220

struct image_name {
	char text[IMAGE_NAME_MAX + 1];
};

/* Gives the one spelling that the store uses, which leaves out the tag "latest". */
int image_name_parse(const char *text, struct image_name *out, struct error *err);
/* The tag, or "latest". */
const char *image_name_tag(const struct image_name *name);
