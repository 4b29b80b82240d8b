/* What people type from habit, having used other tools, and what to type here instead. */
#pragma once

#include "cli/command.h"

/* Our command for another tool's, or NULL. */
const char *habits_command(const char *typed);
/* Gives an error in a command's options or arguments the best hint that there is. */
int habits_hint(const struct command *command, struct error *err);
