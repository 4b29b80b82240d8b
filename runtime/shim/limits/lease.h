/*
 * Ends a sandbox whose owner has gone. The lease runs down only while no client is attached to any
 * of its processes, and each renewal starts it afresh.
 */
#pragma once

#include "common/json.h"

void lease_renew(void);
void lease_note_step(void);
/* Sets "lease_left_ms", if there is a lease. */
void lease_describe(json_object *stats);
