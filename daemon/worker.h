/*
 * Runs what would block the event loop. Each piece of work has a thread of its own, so that a long
 * import delays no launch, and an idle daemon has no threads.
 */
#pragma once

#include "common/error.h"

/* Its owner embeds it, and touches nothing that `run` uses until `done` is called. */
struct work {
	int (*run)(struct work *work, struct error *err); /* on its own thread */
	void (*done)(struct work *work,
		     const struct error *err); /* on the loop; NULL for success */
	struct error err;
	int result;
	struct work *next;
};

void worker_start(struct work *work, int (*run)(struct work *work, struct error *err),
		  void (*done)(struct work *work, const struct error *err));
