/* The "engines" section of the node policy: what every container of an engine's is held to. */
#pragma once

#include "common/json.h"

/* Zero is what ships. Each of these only narrows, and so an annotation may set it too. */
struct engine_terms {
	bool verified;   /* the root is packed and hashed, and what is written to it is discarded */
	bool sealed;     /* exec is refused */
	bool no_network; /* the engine's network namespace is not used */
};

extern const struct json_key node_engine_keys[];

/* Adds to `terms`. NULL adds nothing. */
int engine_terms_from_json(json_object *section, struct engine_terms *terms, struct error *err);
json_object *engine_terms_to_json(const struct engine_terms *terms);
