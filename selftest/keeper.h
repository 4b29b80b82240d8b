/*
 * Gives the self-test a private folder, and takes away all that it made, however it ends. A keeper
 * in a session of its own adopts every process, and outlives a SIGKILL of the command itself.
 */
#pragma once

#include "common/error.h"

/* In the folder: a file of this name holds {"cgroups"}, which are removed with it. */
#define KEEPER_CGROUPS "cgroups.json"

/*
 * Runs `work` in a process of its own, and returns its exit code, or 128 plus the signal that
 * interrupted us. The folder's path has no character that needs quoting anywhere.
 */
int keeper_run(int (*work)(const char *folder), struct error *err);
