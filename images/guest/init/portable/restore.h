/* Brings a dumped workload back, in two steps, each of which runs in a child of init's. */
#pragma once

#include "common/error.h"
#include "images/guest/init/child.h"

/* Reads the tools and the dump from standard input, and puts the changed files in their places. */
int restore_unpack(struct error *err);

/*
 * With the root and the mounts prepared as for any launch: has CRIU rebuild the processes, and
 * returns the pid of the main one, which is ours to leave to init. They write to `discard` what
 * they wrote to the pipes of execs.
 */
pid_t restore_workload(const struct child *child, int discard, struct error *err);
