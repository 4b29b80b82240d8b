/* Reads the audit log through the API, a page at a time. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

struct reading {
	struct buf query; /* each parameter ends with "&" */
	char *cursor;     /* NULL for the start */
	uint64_t count;
	void (*visit)(struct reading *reading, const char *line, size_t length);
	void *context;
	bool as_json, to_terminal;
	uint64_t first_seq; /* for a visitor to note */
};

void reading_free(struct reading *reading);
#define autoreading CLEANUP(reading_free)

void reading_add_parameter(struct reading *reading, const char *name, const char *value);
/* Returns 1 if the log may hold more. -EPIPE if the daemon went away, with nothing visited. */
int reading_page(struct reading *reading, bool wait, struct error *err);
int reading_to_end(struct reading *reading, struct error *err);
