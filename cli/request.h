/* Turns the options of run, create and exec into what the API takes. */
#pragma once

#include "common/options.h"
#include "policy/launch.h"

extern const struct option_spec launch_options[], policy_options[], process_options[],
	stdio_options[];

/* Relative paths start in the working folder. */
struct path_context request_paths(void);
int request_policy(const struct options *options, struct launch_policy *policy, struct error *err);
int request_process(const struct options *options, char *const *args, json_object **process,
		    struct error *err);
/* From IMAGE [CMD...] and the options. */
int request_plan(const struct options *options, json_object **plan, struct error *err);
