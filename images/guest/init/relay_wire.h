/*
 * What the guest's relay and the host's file broker agree on, beyond <linux/fuse.h>. A mount's
 * stream is FUSE messages back to back, each starting with its own length.
 */
#pragma once

#include <linux/fuse.h>

enum {
	RELAY_MAX_DATA = 1 << 20, /* bytes in one read or write */
	RELAY_MAX_MESSAGE = RELAY_MAX_DATA + 4096,
	RELAY_MAX_NODES = 1 << 20, /* node ids run from 1 to this */
};

/* Notifications with no body, which the relay acts on and the kernel never sees. */
enum relay_notice {
	/* The next reply is a short one that must wait for every invalidation before it. */
	RELAY_BARRIER = 0x1000,
	/* The broker is running out of nodes: forget those that are not in use. */
	RELAY_SHRINK,
	/* That was all that has changed since a checkpoint: say WIRE_MOUNTED once it is applied. */
	RELAY_CAUGHT_UP,
};

/* The relay puts in the header of FUSE_INIT the uid and gid that folders should appear to have. */
