/* The disk slots, and the filesystems that init builds on them. All return -1 and set errno. */
#pragma once

#include "images/guest/init/request.h"

/* In init's own mount namespace. */
#define DISK_ROOT "/root"

/* Detaches the driver from every slot, so that a restored guest finds whatever is in them then. */
int disk_release_all(void);
/* Mounts the image under an overlay at DISK_ROOT. */
int disk_mount_root(const struct request *request, struct wire_created *failure);
