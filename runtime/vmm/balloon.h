/* A virtio balloon (virtio 1.2, section 5.5) that never inflates: it only hears of free pages. */
#pragma once

#include "runtime/vmm/virtio.h"

/* Linux numbers only the queues that exist, so this one follows those to inflate and deflate. */
#define BALLOON_REPORTS 2

/* `device` is zeroed. */
void balloon_init(struct virtio *device);
