/* What a process that had been taken over would try, each aimed at a canary. */
#pragma once

#include "selftest/tracee.h"

/* A table of these ends with a NULL name. */
struct attempt {
	const char *what;
	long first_call; /* a filter that killed for this once would again */
	/* Returns a negative errno, unless it got through. */
	long (*run)(struct tracee *tracee);
};

extern const struct attempt attempts[];

/* Opens a path to write, and writes nothing. */
long attempt_open_to_write(struct tracee *tracee, const char *path);
