/*
 * The event loop of the shim and of the guest's init, one per process. They do without libuv
 * because there is a copy of each for every sandbox. A zeroed watch or timer is idle.
 */
#pragma once

#include <sys/epoll.h>

#include "common/base.h"

struct watch {
	void (*ready)(struct watch *watch, uint32_t events);
	int fd;
	bool active;
	uint32_t events;
};

/* Starts or changes a watch. Returns a negative errno. */
int loop_watch(struct watch *watch, int fd, uint32_t events,
	       void (*ready)(struct watch *watch, uint32_t events));
/* After either of these the watch is not called again, and may be freed. */
void loop_unwatch(struct watch *watch);
void loop_close(struct watch *watch);

struct timer {
	void (*expired)(struct timer *timer);
	uint64_t deadline;
	bool active;
	struct timer *next;
};

/* Calls `expired` once. With no delay, that is after the events in hand. */
void loop_after(struct timer *timer, uint64_t delay_ms, void (*expired)(struct timer *timer));
void loop_cancel(struct timer *timer);

/* Monotonic milliseconds. */
uint64_t loop_now(void);

/* Waits for events or a timer, and handles them. */
void loop_step(void);
