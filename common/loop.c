#include "common/loop.h"

#include <limits.h>
#include <time.h>

static int poller = -1;
static struct epoll_event batch[32];
static int batch_size;
static struct timer *timers; /* soonest first */

static int get_poller(void)
{
	if (poller < 0)
		poller = epoll_create1(EPOLL_CLOEXEC);
	return poller;
}

int loop_watch(struct watch *watch, int fd, uint32_t events,
	       void (*ready)(struct watch *watch, uint32_t events))
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if ((!watch->active || watch->events != events) &&
	    epoll_ctl(get_poller(), watch->active ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) < 0)
		return -errno;
	*watch = (struct watch){ .ready = ready, .fd = fd, .active = true, .events = events };
	return 0;
}

void loop_unwatch(struct watch *watch)
{
	if (!watch->active)
		return;
	watch->active = false;
	epoll_ctl(poller, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < batch_size; i++)
		if (batch[i].data.ptr == watch)
			batch[i].data.ptr = NULL;
}

void loop_close(struct watch *watch)
{
	if (!watch->active)
		return;
	loop_unwatch(watch);
	close_fd(&watch->fd);
}

uint64_t loop_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000) + now.tv_nsec / 1000000;
}

void loop_after(struct timer *timer, uint64_t delay_ms, void (*expired)(struct timer *timer))
{
	uint64_t deadline = delay_ms ? loop_now() + delay_ms : 0;
	struct timer **place = &timers;

	loop_cancel(timer);
	while (*place && (*place)->deadline <= deadline)
		place = &(*place)->next;
	*timer = (struct timer){ expired, deadline, true, *place };
	*place = timer;
}

void loop_cancel(struct timer *timer)
{
	struct timer **place = &timers;

	if (!timer->active)
		return;
	while (*place != timer)
		place = &(*place)->next;
	*place = timer->next;
	timer->active = false;
}

/* Milliseconds until the next timer, or -1. */
static int time_left(void)
{
	if (!timers || timers->deadline == 0)
		return timers ? 0 : -1;

	uint64_t now = loop_now();
	return timers->deadline <= now ? 0 : (int)MIN(timers->deadline - now, INT_MAX);
}

/*
 * Runs as many timers as were due on entry, so that one that sets itself again with no delay
 * starves neither descriptors nor other timers.
 */
static void run_timers(void)
{
	struct timer *timer = timers;
	size_t due = 0;

	for (; timer && timer->deadline == 0; timer = timer->next)
		due++;
	for (uint64_t now = timer ? loop_now() : 0; timer && timer->deadline <= now;
	     timer = timer->next) {
		timer->deadline = 0;
		due++;
	}
	for (; due > 0 && timers && timers->deadline == 0; due--) {
		timer = timers;
		loop_cancel(timer);
		timer->expired(timer);
	}
}

void loop_step(void)
{
	batch_size = epoll_wait(get_poller(), batch, ARRAY_LEN(batch), time_left());
	if (batch_size < 0 && errno != EINTR)
		abort();
	for (int i = 0; i < batch_size; i++) {
		struct watch *watch = batch[i].data.ptr;

		if (watch)
			watch->ready(watch, batch[i].events);
	}
	batch_size = 0;
	run_timers();
}
