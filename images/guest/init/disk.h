/* The disk slots, and the filesystems that init builds on them. All return -1 and set errno. */
#pragma once

#include <sys/types.h>

#include "images/guest/init/request.h"

/* In init's own mount namespace. */
#define DISK_ROOT "/root"

/* Together these detach the driver from every slot, so that a restored guest finds whatever is in
 * them then. */
int disk_begin_release(void);
int disk_finish_release(void);
/* The same for the image and the scratch disk alone. */
int disk_release_root(void);

/* Does nothing if it is mounted. */
int disk_mount_scratch(bool persistent);
/* Mounts the image under an overlay at DISK_ROOT. */
int disk_mount_root(bool persistent, struct wire_created *failure);
/* Mounts the snapshot under an overlay at WIRE_WORKSPACE_PATH, its files belonging to the user. */
int disk_mount_workspace(uid_t uid, gid_t gid);

/* These mount, and give a detached copy of the mount. */
int disk_open_workspace(uid_t uid, gid_t gid);
int disk_open_volume(unsigned index, uid_t uid, gid_t gid);

/* Writes out the scratch disk and the volumes. Unlike sync(2), it never waits for a live mount. */
void disk_flush(void);
