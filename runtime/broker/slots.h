/* Gives objects small ids, from 1, which a guest may quote back. A zeroed table is empty. */
#pragma once

#include "common/base.h"

struct slots {
	struct slot *slots;
	uint32_t capacity;
	uint32_t last; /* the highest id ever given */
	uint32_t used;
	uint32_t vacant; /* the first id of a chain of those given back, or 0 */
};

/* The caller bounds `used`. */
uint32_t slots_add(struct slots *table, void *object);
/* For an id above `last`. Those that it passes over become vacant. */
void slots_add_at(struct slots *table, uint32_t id, void *object);
void slots_remove(struct slots *table, uint32_t id);
/* NULL for any id that is not in use. */
void *slots_get(const struct slots *table, uint64_t id);
