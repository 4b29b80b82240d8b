/* An engine's limit on the number of processes, kept by a cgroup of the guest's kernel. */
#pragma once

#include "common/link.h"

/* Returns -1 and sets errno, as does pids_join. */
int pids_start(uint32_t most);
/* WIRE_PIDS. */
void pids_handle(struct link *link, struct wire_header header, const void *body);
/* In a new process, while it still has init's root. Does nothing if there is no limit. */
int pids_join(void);
