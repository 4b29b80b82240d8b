/* What /proc says of a process. A zombie counts as gone once its other threads have. */
#pragma once

#include <sys/types.h>

#include "common/buf.h"

/* A file of /proc/PID, or "". The caller frees it. */
NEVER_NULL char *process_read(pid_t pid, const char *file);
NEVER_NULL char *process_link(pid_t pid, const char *file);
/* A number in its status, or -1. */
int64_t process_status(pid_t pid, const char *field, int base);
bool process_is_alive(pid_t pid);
bool process_is_named(pid_t pid, const char *name);
/* It has a seccomp filter that it did not inherit from us. */
bool process_is_filtered(pid_t pid);
uint64_t process_cpu_ms(pid_t pid);

/* The next living process with a higher pid whose parent this is, or with 0 any; else 0. */
pid_t process_next(pid_t parent, pid_t after);
#define PROCESS_FOREACH(pid, parent) for (pid_t(pid) = 0; ((pid) = process_next(parent, pid));)
