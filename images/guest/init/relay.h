/*
 * A live mount in the guest: a FUSE filesystem whose server is the host's broker, at the other end
 * of a link stream. Nothing is enforced here.
 */
#pragma once

#include "common/error.h"
#include "common/link.h"

struct relay_options {
	uint32_t stream;
	bool is_file; /* and not a folder */
	bool writable;
	uint32_t uid, gid; /* whom folders appear to belong to: the workload's user */
	bool owners;       /* the host's owners are real, and this kernel checks permissions */
	bool is_root;      /* of a container: setuid bits and capabilities count */
};

/*
 * Opens the stream, and returns a descriptor for a detached mount. The relay then runs from the
 * event loop until the stream ends, when it fails every use of the mount and frees itself.
 *
 * The loop's process may attach the mount, but would wait for itself if it looked inside. The relay
 * has one child, which needs only to be reaped; it may hold the mount, so unmount with MNT_DETACH.
 */
int relay_start(struct link *link, const struct relay_options *options, struct error *err);
/* Each mount has a new broker, which is asked again what the last one had not answered. */
void relay_note_restored(void);
