/* The "images" section of the node policy: what may boot, and how much may be stored. */
#pragma once

#include "common/json.h"

#define NODE_MAX_IMAGES 10000

struct node_images {
	bool limited;   /* "allowed" was given, and may be empty */
	char **allowed; /* digests */
	uint64_t quota; /* bytes; zero is none */
};

extern const struct json_key node_image_keys[];

/* NULL gives what ships. The caller frees `out` either way. */
int node_images_from_json(json_object *section, struct node_images *out, struct error *err);
/* NULL for what ships. */
json_object *node_images_to_json(const struct node_images *images);
void node_images_free(struct node_images *images);
