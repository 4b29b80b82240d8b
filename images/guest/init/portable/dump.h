/* Dumps the workload. It runs in a child of init's, whose loop goes on serving the live mounts. */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

struct dump_target {
	pid_t pid; /* of the main process */
	struct stat stdio[3];
};

/* Reads the tools from standard input, and writes the dump to standard output. */
int dump_workload(const struct dump_target *target, struct error *err);
