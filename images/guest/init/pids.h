/* An engine's limit on the number of processes, kept by a cgroup of the guest's kernel. */
#pragma once

#include "common/link.h"

/* Returns -1 and sets errno, as does pids_join. */
int pids_start(uint32_t most);
/* WIRE_PIDS. */
void pids_handle(struct link *link, struct wire_header header, const void *body);
/* In a new process, while it still has init's root. Does nothing if there is no limit. */
int pids_join(void);

/* Gives a process a cgroup of its own, which holds all that it starts, however that detaches. */
void pids_found_tree(uint32_t id, pid_t pid);
/* Harmless for a process that has none. */
void pids_kill_tree(uint32_t id);
