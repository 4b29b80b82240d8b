/* System call allowlists. Each jailed program keeps its own table of these, next to its code. */
#pragma once

#include <seccomp.h>

#include "common/error.h"

/* A table of these ends with a NULL name. */
struct filter_rule {
	const char *syscall;
	int error;               /* 0 allows the call; an errno makes it fail */
	struct scmp_arg_cmp arg; /* if set, the rule covers only calls that match */
};

/* Sets no_new_privs, then kills the process on any call that the table does not name. */
int filter_apply(const struct filter_rule *rules, struct error *err);
