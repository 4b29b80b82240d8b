#include "runtime/broker/slots.h"

struct slot {
	void *object;
	uint32_t next_vacant;
};

static uint32_t extend(struct slots *table)
{
	if (table->last == table->capacity) {
		table->capacity = MAX(64, table->capacity * 2);
		table->slots = xreallocarray(table->slots, table->capacity, sizeof *table->slots);
	}
	table->used++;
	return ++table->last;
}

uint32_t slots_add(struct slots *table, void *object)
{
	uint32_t id = table->vacant;

	if (id) {
		table->vacant = table->slots[id - 1].next_vacant;
		table->used++;
	} else {
		id = extend(table);
	}
	table->slots[id - 1].object = object;
	return id;
}

void slots_add_at(struct slots *table, uint32_t id, void *object)
{
	while (extend(table) < id)
		slots_remove(table, table->last);
	table->slots[id - 1].object = object;
}

void slots_remove(struct slots *table, uint32_t id)
{
	table->slots[id - 1] = (struct slot){ .next_vacant = table->vacant };
	table->vacant = id;
	table->used--;
}

void *slots_get(const struct slots *table, uint64_t id)
{
	return id >= 1 && id <= table->last ? table->slots[id - 1].object : NULL;
}
