/* What mount.c shares with checkpoint/mounts.c. */
#pragma once

#include "common/link_fd.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/record.h"

enum mount_state {
	MOUNT_STARTING,  /* the broker has yet to say that it is ready */
	MOUNT_READY,     /* for the main process's request, or for a restored guest */
	MOUNT_ATTACHING, /* the guest has yet to answer WIRE_MOUNT */
	MOUNT_ATTACHED,
	MOUNT_FAILED,
};

struct mount {
	struct grant grant;
	enum mount_state state;
	struct wire_share share;
	pid_t pid;
	int pidfd;
	int guest_socket; /* until the stream takes it over */
	struct link_fd stream;
	struct watch control;
	struct record record;
	bool was_read, covered;
	bool restarted;   /* its new broker has yet to say that it is ready */
	bool reattaching; /* a restored guest has yet to say that it is up to date */
	uint64_t denials, denial_pause_ms, last_denial_record; /* `denials` are not yet recorded */
	LIST_ENTRY(mount) entry;
};

extern struct mount_list {
	LIST_HEAD(, mount) all;
	uint32_t last_stream;
} mounts;

void mount_tell_guest(struct wire_share share, const char *target, enum wire_type type);
void mount_open_stream(struct mount *mount, enum mount_state state);
int mount_start_broker(struct mount *mount, struct error *err);
/* What the broker had already sent, and we have not passed on, goes too. */
void mount_stop_broker(struct mount *mount);

static inline bool mount_is_beneath(const char *inner, const char *outer)
{
	return *(after_prefix(inner, outer) ?: "") == '/';
}
