/* Turns the options of run, create and exec into what the API takes. */
#pragma once

#include "common/options.h"
#include "policy/launch.h"

extern const struct option_spec launch_options[], grant_options[], policy_options[],
	process_options[], stdio_options[];

/* Relative paths start in the working folder. */
struct path_context request_paths(void);
bool request_is_in(const struct option_spec *group, const char *name);
/* Gives a policy file's bytes, and the folder that its relative paths start in. */
int request_read_policy(const char *path, struct buf *text, char **base, struct error *err);
int request_policy(const struct options *options, struct launch_policy *policy, struct error *err);
int request_process(const struct options *options, char *const *args, json_object **process,
		    struct error *err);
/* From IMAGE [CMD...] and the options. */
int request_plan(const struct options *options, json_object **plan, struct error *err);
/* Reads a secret's value from our environment, or from its file. */
int request_secret(const struct grant *grant, json_object **value, struct error *err);
