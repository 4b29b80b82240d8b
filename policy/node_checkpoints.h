/* The "checkpoints" section of the node policy: what one sandbox's checkpoints may come to. */
#pragma once

#include "common/json.h"

#define NODE_MAX_CHECKPOINTS 4096

struct node_checkpoints {
	uint64_t count; /* zero refuses them all */
	uint64_t bytes;
	uint64_t automatic; /* of those that nobody named, so many are kept */
};

extern const struct json_key node_checkpoints_keys[];

/* NULL gives what ships. */
int node_checkpoints_from_json(json_object *section, struct node_checkpoints *limits,
			       struct error *err);
json_object *node_checkpoints_to_json(const struct node_checkpoints *limits);
