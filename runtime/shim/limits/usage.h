/* What the sandbox's processes and its scratch disk take of the host. */
#pragma once

#include "common/cgroup.h"
#include "common/json.h"

/* Microseconds, and bytes that no other shim shares. */
int64_t usage_of_shim_cpu(void);
uint64_t usage_of_shim_memory(void);
/* Bytes that the scratch disk's file occupies. */
uint64_t usage_of_disk(void);

/* Sets what is known of all these. The totals of CPU time and memory include the shim's. */
void usage_describe(const struct cgroup_usage *cgroup, json_object *stats);
