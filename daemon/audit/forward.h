/*
 * Has sandbox-forward deliver the log to each target. The log itself is the queue, so a target
 * that is slow or away holds up nothing, and misses nothing.
 */
#pragma once

#include "daemon/audit/head.h"
#include "daemon/audit/reader.h"

/* `settings` is the array of targets. Both must last. */
void forward_start(const char *folder, json_object *settings);
/* There is a new signed head, whose record ends at this place. */
void forward_offer(const char *line, struct head head, struct log_place end);
/* Calls back once each target has the last head, or is failing. */
void forward_finish(void (*finished)(void));

/* The last record that every target of records has. */
uint64_t forward_least_delivered(void);
/* An array of {"url", "delivered", "error"}. */
json_object *forward_describe(void);
