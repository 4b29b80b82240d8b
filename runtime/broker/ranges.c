#include "runtime/broker/ranges.h"

static bool overlap(const struct range *a, const struct range *b)
{
	return a->start <= b->end && b->start <= a->end;
}

const struct range *ranges_conflict(const struct ranges *ranges, const struct range *wanted)
{
	for (size_t i = 0; wanted->type != F_UNLCK && i < ranges->count; i++) {
		const struct range *held = &ranges->items[i];

		if (held->owner != wanted->owner && overlap(held, wanted) &&
		    (held->type == F_WRLCK || wanted->type == F_WRLCK))
			return held;
	}
	return NULL;
}

/* Ranges arrive nearly in order, so this seldom moves any. */
static void insert(struct ranges *ranges, struct range range, uint64_t start, uint64_t end)
{
	size_t at = ranges->count++;

	for (; at && ranges->items[at - 1].start > start; at--)
		ranges->items[at] = ranges->items[at - 1];
	range.start = start;
	range.end = end;
	ranges->items[at] = range;
}

void ranges_set(struct ranges *ranges, const struct range *wanted)
{
	struct ranges next = { xcalloc(ranges->count + 2, sizeof *next.items) };
	uint64_t start = wanted->start, end = wanted->end;

	for (size_t i = 0; i < ranges->count; i++) {
		const struct range *held = &ranges->items[i];
		bool touches = held->start <= wanted->end + 1 && wanted->start <= held->end + 1;

		if (held->owner == wanted->owner && held->type == wanted->type && touches) {
			start = MIN(start, held->start);
			end = MAX(end, held->end);
		} else if (held->owner == wanted->owner && overlap(held, wanted)) {
			if (held->start < wanted->start)
				insert(&next, *held, held->start, wanted->start - 1);
			if (held->end > wanted->end)
				insert(&next, *held, wanted->end + 1, held->end);
		} else {
			insert(&next, *held, held->start, held->end);
		}
	}
	if (wanted->type != F_UNLCK)
		insert(&next, *wanted, start, end);
	free(ranges->items);
	*ranges = next;
}

bool ranges_first_gap(const struct ranges *ranges, struct range *span)
{
	for (size_t i = 0; i < ranges->count && span->start <= span->end; i++) {
		const struct range *held = &ranges->items[i];

		if (held->start > span->start) {
			span->end = MIN(span->end, held->start - 1);
			break;
		}
		span->start = MAX(span->start, held->end + 1);
	}
	return span->start <= span->end;
}
