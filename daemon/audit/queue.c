#include "daemon/audit/queue.h"

#include <search.h>

/* It exists only while it holds something. */
struct lane {
	const char *name;
	STAILQ_HEAD(, queued) items;
	struct lane *next;
	char storage[];
};

static int compare_lanes(const void *a, const void *b)
{
	return strcmp(((const struct lane *)a)->name, ((const struct lane *)b)->name);
}

static struct lane *open_lane(struct queue *queue, const char *name)
{
	size_t size = strlen(name) + 1;
	struct lane *lane = xcalloc(1, sizeof *lane + size);

	lane->name = memcpy(lane->storage, name, size);
	STAILQ_INIT(&lane->items);
	if (!tsearch(lane, &queue->index, compare_lanes))
		abort();
	lane->next = queue->last ? queue->last->next : lane;
	if (queue->last)
		queue->last->next = lane;
	return queue->last = lane;
}

void queue_add(struct queue *queue, const char *lane, struct queued *item)
{
	struct lane **found = tfind(&(struct lane){ lane }, &queue->index, compare_lanes);
	struct lane *own = found ? *found : open_lane(queue, lane);

	STAILQ_INSERT_TAIL(&own->items, item, next);
}

struct queued *queue_take(struct queue *queue)
{
	if (!queue->last)
		return NULL;

	struct lane *lane = queue->last->next;
	struct queued *item = STAILQ_FIRST(&lane->items);
	STAILQ_REMOVE_HEAD(&lane->items, next);
	if (!STAILQ_EMPTY(&lane->items)) {
		queue->last = lane;
		return item;
	}
	queue->last->next = lane->next;
	if (queue->last == lane)
		queue->last = NULL;
	tdelete(lane, &queue->index, compare_lanes);
	free(lane);
	return item;
}
