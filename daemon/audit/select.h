/* Picks records out of the log by their labels. It blocks. */
#pragma once

#include "daemon/audit/reader.h"

/* A zeroed one takes everything, even lines that are not records. */
struct selection {
	const char *sandbox;       /* a name or an id */
	const char *kinds;         /* separated by commas; "flow" takes "flow.end" too */
	const char *since, *until; /* as records spell time; `until` is left out */
	uint64_t after, through;   /* record numbers */
};

/* Moves the reader on to the next line that is wanted: 1 for a line, 0 at the end. */
int select_next(struct reader *reader, const struct selection *selection, struct error *err);
