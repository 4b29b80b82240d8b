/* The flags of ceilings, and of the queue for room on the node. */
#pragma once

#include "cli/command.h"

/* Their names are those of launch_policy_from_flag. */
extern const struct option_spec ceiling_options[];
extern const struct option_spec wait_option[];

/* The path of a launch, with --wait as its query. */
NEVER_NULL char *ceilings_launch_path(const char *path, const struct options *options);
