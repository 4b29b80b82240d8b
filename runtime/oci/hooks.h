/* The hooks of config.json. They are the engine's own programs, and as trusted as it is. */
#pragma once

#include "common/json.h"

/* In the order that they run, ending with NULL. */
extern const char *const hook_stages[];

/* Runs in a child whose streams are in place, and gives an exit code. */
typedef int hook_launcher(json_object *hook, const void *context);

/* `hooks` is the whole "hooks" object, or NULL. */
int hooks_check(json_object *hooks, struct error *err);
/*
 * Runs a stage's hooks on the host, each with `state` as its input, until one fails. Each poststop
 * hook has its own cleaning up to do, so the failure of one is only logged.
 */
int hooks_run(json_object *hooks, const char *stage, json_object *state, struct error *err);
/* The same by some other means. */
int hooks_launch(json_object *hooks, const char *stage, json_object *state, hook_launcher *launch,
		 const void *context, struct error *err);
