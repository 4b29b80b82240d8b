/*
 * Engines learn that a container ran out of memory only from the host kernel's count for its
 * cgroup, which a kill inside the guest does not move. So the shim has the kernel kill something.
 */
#pragma once

#include "common/cgroup.h"

/* For once the VMM is gone. `memory` is the limit that the cgroup is left with. */
void oom_repeat_on_host(const struct cgroup *cgroup, uint64_t memory);
