/* Uses a spare (runtime/shim/spare.h) that the daemon offered, in place of a new shim. */
#pragma once

#include "common/cgroup.h"

/* Takes over `spare`, which may be -1. If it gives false, a shim has yet to be started. */
bool spare_adopt(int spare, int handover, int network, const struct cgroup *cgroup);
