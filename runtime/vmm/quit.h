/*
 * The monitor has nothing to undo, so any failure ends it. These allocate nothing, and so work
 * under the system call filter.
 */
#pragma once

#include "common/base.h"
#include "runtime/vmm/virtq.h"

_Noreturn PRINTF(1) void quit(const char *format, ...);
/* If the result is negative, says "cannot ACTION" and errno. Otherwise returns it. */
long must(long result, const char *action);
void quit_on_violation(violation_t violation);
