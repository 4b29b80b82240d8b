/* System call allowlists. Each jailed program keeps its own table of these, next to its code. */
#pragma once

#include <seccomp.h>

#include "common/error.h"

/* In place of an errno: the call does nothing, and returns zero. */
#define FILTER_PRETEND (-1)

/* A table of these ends with a NULL name. */
struct filter_rule {
	const char *syscall;
	int error;               /* 0 allows the call; an errno makes it fail */
	struct scmp_arg_cmp arg; /* if set, the rule covers only calls that match */
	const char *label;       /* what `arg` selects, for the inventory */
};

/* Sets no_new_privs. A call that the table does not name, from any thread, then kills the process.
 */
int filter_apply(const struct filter_rule *rules, struct error *err);
