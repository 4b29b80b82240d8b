/* Brings a dumped workload back, in two steps that each run in a child of init's. */
#pragma once

#include "common/error.h"
#include "images/guest/init/child.h"

/* Reads the tools and the dump from standard input, and puts the changed files in their places. */
int restore_unpack(struct error *err);

/*
 * In init. Opens a terminal with the number of each that an exec had, since the workload's own will
 * want theirs, and drops what is written to it.
 */
void restore_open_terminals(void);

/*
 * With the root and the mounts prepared as for any launch: has CRIU rebuild the processes, and
 * returns the pid of the main one, which is ours to leave to init. They write to `discard` what
 * they wrote to the pipes of execs.
 */
pid_t restore_workload(const struct child *child, int discard, struct error *err);
