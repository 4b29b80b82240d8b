/* A backend runs one guest in a jailed VMM. The shim sees a VMM only through this. */
#pragma once

#include <sys/types.h>

#include "common/cgroup.h"
#include "common/json.h"
#include "common/wire.h"
#include "policy/plan.h"

struct machine_file {
	const char *path;
	int fd; /* the file whose hash was checked */
};

/* The files, end to end, are the disk. With none, the slot is empty. */
struct machine_disk {
	const int *fds;
	size_t count;
	bool writable;
	bool durable; /* the guest's flushes must reach the host's disk */
};

struct machine_config {
	const char *program;
	bool emulated;
	struct plan_size size;
	struct machine_file kernel, init;
	struct machine_disk disks[WIRE_DISK_COUNT];
	/* A second, for reads and writes on all the disks together. A backend must hold both. */
	uint64_t disk_iops, disk_bandwidth;
	uid_t uid;
	const struct cgroup *cgroup;
	/* For a restore: the scratch disk is just as it was saved with the newest snapshot. */
	bool scratch_restored;
	bool disks_follow; /* it starts with none, and `change_disks` will be used */
	bool stays_still;  /* for a restore: the guest does not run until it is resumed */
};

/* What `change_disks` may put in a slot. */
static inline bool machine_slot_is_writable(size_t slot)
{
	return slot != WIRE_DISK_IMAGE && slot != WIRE_DISK_WORKSPACE;
}

/* The caller owns the descriptors, and reaps the VMM. */
struct machine {
	pid_t pid;
	int pidfd;
	int link;
	int console;    /* the guest kernel's messages */
	int complaints; /* the VMM's own */
	struct machine_private *own;
};

#define MACHINE_NONE               \
	{                          \
		-1, -1, -1, -1, -1 \
	}
/* The VMM stopped a guest that misbehaved. Its complaint follows "the guest was stopped for". */
#define MACHINE_EXIT_VIOLATION 3

struct backend {
	const char *name;
	const struct machine_steps *steps; /* private */
	/* If this or `restore` fails, there is no machine, and nothing to release. */
	int (*start)(const struct machine_config *config, struct machine *machine,
		     struct error *err);
	/* These two need no help from the guest or the VMM, and may be repeated. */
	int (*pause)(struct machine *machine, struct error *err);
	int (*resume)(struct machine *machine, struct error *err);
	/*
	 * Writes a snapshot (snapshot.h) to an empty file. Its parent is the last one that was
	 * committed or restored, if any. It needs no help from the guest, but blocks on the VMM for
	 * up to a minute, and a paused guest may run for a moment first.
	 *
	 * Whatever the result, the machine is then paused. On success all of its writes are in the
	 * disks' files, to be copied before it resumes. Bytes in the link's socket are not saved.
	 */
	int (*snapshot)(struct machine *machine, int fd, struct error *err);
	/*
	 * Runs the newest of a chain of snapshots, whose files may be closed afterwards. The config
	 * needs no kernel or init. A disk that the guest's driver is bound to must be as it was;
	 * any other may differ. The guest's clocks and its randomness go on from where they were.
	 */
	int (*restore)(const struct machine_config *config, const int *snapshots, size_t count,
		       struct machine *machine, struct error *err);
	/*
	 * Replaces all of its disks, and their ceilings, with the config's. The guest's driver must
	 * be bound to none. After a failure the machine is of no use. NULL if the VMM cannot.
	 */
	int (*change_disks)(struct machine *machine, const struct machine_config *config,
			    struct error *err);
	/* Needs no help either, paused or not. The pidfd then reports the end. */
	void (*stop)(const struct machine *machine);
	/* Describes the VMM's jail and devices. Needs only the config's paths, uid and `emulated`.
	 */
	void (*inventory)(const struct machine_config *config, json_object *component);
};

extern const struct backend backend_native, backend_qemu;

const struct backend *backend_find(const char *name);

/*
 * Follows a snapshot that succeeded, before the machine resumes. Writes the scratch disk to an
 * empty file, as a snapshot with the same id, no state, and "disk" for its backend. It holds the
 * blocks that differ from the parent's disk. Where those are not known, it has no parent, and holds
 * every block that is not zero.
 */
int machine_snapshot_disk(struct machine *machine, int disk_fd, int out, struct error *err);
/*
 * Stops the guest as a snapshot does. Then sets a bit for each block of the scratch disk that has
 * been written since the snapshot with that name, or fails if those are not known.
 */
int machine_mark_written_blocks(struct machine *machine, int disk_fd, const char *since,
				uint8_t *bitmap, struct error *err);
/* The last snapshot is safely stored, so the next may leave out what that one has. */
void machine_commit_snapshot(struct machine *machine);
/* Follows a snapshot too. Adds the bytes that we wrote to the link and the VMM has not read. */
int machine_peek_link(const struct machine *machine, struct buf *unread, struct error *err);
/* Ends a VMM that nobody watches yet, closes everything, and adds its complaint to the error. */
int machine_abandon(struct machine *machine, struct error *err);
/* Kills and reaps the VMM, if there is one, and closes everything. */
void machine_end(struct machine *machine);
/* Releases `own`. */
void machine_free(struct machine *machine);
