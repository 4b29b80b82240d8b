/* Choosing sandboxes by their labels and status, for `ls` and `rm`. */
#pragma once

#include "common/options.h"

extern const struct option_spec choice_options[];

/* Each parameter ends with "&". It is empty if the options choose nothing. */
NEVER_NULL char *choice_query(const struct options *options);
/* Removes those that are chosen, and prints their names. Gives the exit code. */
int choice_remove(const struct options *options, struct error *err);
