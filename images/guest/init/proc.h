/* What init asks of /proc. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

uint64_t proc_count_oom_kills(void);
/* Of blocks or of inodes. False if there is no scratch disk. */
bool proc_scratch_is_full(void);
/* Whether the signal would end the process, were it not pid 1. */
bool proc_would_die_of(pid_t pid, int number);
/* Whether it is running, or waits inside execve, and so may be about to lose its handlers. */
bool proc_may_be_in_exec(pid_t pid);
