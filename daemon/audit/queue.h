/*
 * Records that wait for the log. Each sandbox has a lane, in which its records keep their order,
 * and the lanes take turns: however much one sandbox has queued, another's record is soon next.
 */
#pragma once

#include <sys/queue.h>

#include "common/base.h"

/* Its owner embeds it. */
struct queued {
	STAILQ_ENTRY(queued) next;
};

/* A zeroed one is empty. */
struct queue {
	void *index;       /* of lanes, by name */
	struct lane *last; /* in a ring, so the one after it has the turn */
};

void queue_add(struct queue *queue, const char *lane, struct queued *item);
/* NULL if it is empty. */
struct queued *queue_take(struct queue *queue);

static inline bool queue_is_empty(const struct queue *queue)
{
	return !queue->last;
}
