/* What `exec --checkpoint` shares with the commands about checkpoints. */
#pragma once

#include "common/error.h"

/* Takes an automatic one, and names it on standard error. */
int checkpoints_before_exec(const char *name, struct error *err);
