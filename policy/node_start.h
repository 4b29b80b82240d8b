/* The "start" section of the node policy: what the node keeps so that launches are quick. */
#pragma once

#include "common/json.h"

#define NODE_MAX_TEMPLATES 1024
#define NODE_MAX_SPARES 64

struct node_start {
	uint64_t templates; /* zero boots every guest cold */
	uint64_t template_bytes;
	uint64_t spares;
	uint64_t spare_idle_ms; /* since the last launch of a spare's kind */
};

extern const struct json_key node_start_keys[];

/* NULL gives what ships. */
int node_start_from_json(json_object *section, struct node_start *start, struct error *err);
json_object *node_start_to_json(const struct node_start *start);
