/* Finds a command in the table, and describes it at a terminal. */
#pragma once

#include "cli/command.h"

/* Sets `used` to the number of words in its name. The error suggests what may have been meant. */
const struct command *help_find_command(char *const *words, size_t *used, struct error *err);
const struct command *help_command_named(const char *name);
/* Lists the commands whose name starts with the prefix, unless `out` is NULL, and counts them. */
size_t help_list(const char *prefix, FILE *out);
void help_print(const struct command *command);

/* One of a command's options that are not hidden, or NULL past the last. */
const struct option_spec *help_option(const struct command *command, size_t index);
