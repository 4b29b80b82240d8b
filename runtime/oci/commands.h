/* The commands of sandbox-runtime. Each returns an exit code, or a negative errno with an error. */
#pragma once

#include "common/options.h"

struct invocation {
	const char *root;
	struct options global, own;
};

int command_create(const struct invocation *call, struct error *err);
int command_run(const struct invocation *call, struct error *err);
int command_start(const struct invocation *call, struct error *err);
int command_state(const struct invocation *call, struct error *err);
int command_kill(const struct invocation *call, struct error *err);
int command_delete(const struct invocation *call, struct error *err);
int command_spec(const struct invocation *call, struct error *err);
