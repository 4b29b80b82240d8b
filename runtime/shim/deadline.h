/*
 * The timeout of an exec. Killing its processes is up to the guest; if that does not oblige, the
 * client hears of the timeout all the same.
 */
#pragma once

#include "runtime/shim/process.h"

/* Zero is no limit. */
void deadline_set(struct process *process, uint64_t timeout_ms);
/* How a process ended, given what the guest says. */
struct outcome deadline_judge(const struct process *process, struct outcome reported);
