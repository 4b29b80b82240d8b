/*
 * Holds a stream of work to a rate. Work is paid for in time: each piece moves a moment forward,
 * and the next may go once that moment has passed. A zeroed one is ready, and processes may share
 * one.
 */
#pragma once

#include <stdatomic.h>

#include "common/base.h"

/* After a pause, this much time's worth may go at once. It also makes up for a late wake-up. */
#define PACE_BURST_MS 50

struct pace {
	_Atomic uint64_t paid_until; /* nanoseconds on the clock of loop_now() */
};

/* `rate` is the amount a second; zero is unlimited. */
void pace_charge(struct pace *pace, uint64_t amount, uint64_t rate, uint64_t now_ms);
/* Milliseconds until the next piece may go. */
uint64_t pace_wait(const struct pace *pace, uint64_t now_ms);
