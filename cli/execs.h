/* For `exec` and `logs`, where they are about the background. */
#pragma once

#include "common/json.h"
#include "common/options.h"

extern const struct option_spec background_options[];

/* Starts the process in the background, and prints its id. */
int execs_start(const struct options *options, json_object *process, struct error *err);
/* "/v1/sandboxes/NAME", or with an id, the path of that exec; and then the suffix. */
NEVER_NULL char *execs_path(const char *name, const char *id, const char *suffix);
