/* The node's figures in Prometheus's text format. */
#pragma once

#include "common/json.h"

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"
#define METRICS_STATUSES 4
#define METRICS_CAUSES 8

struct metrics_counts {
	uint64_t sandboxes[METRICS_STATUSES], exits[METRICS_CAUSES];
};

/* These two are for the loop's thread. */
void metrics_note_exit(json_object *report);
struct metrics_counts metrics_count(void);

/* `stats` is the body of GET /v1/stats. */
void metrics_format(const struct metrics_counts *counts, json_object *stats, struct buf *out);
