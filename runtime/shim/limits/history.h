/* What the sandbox has used over time, in a fixed space: the longer it runs, the coarser. */
#pragma once

#include "common/cgroup.h"
#include "common/json.h"

/* Takes a sample if one is due. The `last` is always kept. */
void history_note(uint64_t uptime_ms, const struct cgroup_usage *cgroup, bool last);
/* An object of arrays, one for each figure and one for "uptime_ms"; or NULL with no sample. */
json_object *history_describe(void);
