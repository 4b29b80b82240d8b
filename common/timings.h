/*
 * Where a launch spent its time. Each program on its way adds to one JSON object, whose keys are
 * steps, and whose values say when each ended: in microseconds, on the host's monotonic clock.
 */
#pragma once

#include <stdio.h>

#include "common/json.h"

enum timing_step {
	TIMING_BEGIN,
	TIMING_BUNDLE,
	TIMING_REQUEST,
	TIMING_ADMIT,
	TIMING_VERIFY,
	TIMING_DISKS,
	TIMING_TEMPLATE,
	TIMING_RECORD,
	TIMING_STAND_IN,
	TIMING_SHIM,
	TIMING_VMM,
	TIMING_BOOT,
	TIMING_GUEST,
	TIMING_START,
	TIMING_TASK,
	TIMING_STOP,
	TIMING_REMOVE,
	TIMING_END, /* those three, for a client that sees them as one */
	TIMING_FINISH,
	TIMING_STEPS
};

/* Creates the object if there is none. */
void timings_mark(json_object **timings, enum timing_step step);
/* Adds the steps that `from` has. NULL adds nothing. */
void timings_merge(json_object **timings, json_object *from);
/* A table, in the order that things happened. `origin` is as in a launch's record, or NULL. */
void timings_print(json_object *timings, const char *origin, FILE *out);
