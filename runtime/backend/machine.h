/* What the backends have in common. Private to runtime/backend. */
#pragma once

#include "runtime/backend/backend.h"
#include "runtime/backend/blocks.h"
#include "runtime/backend/pages.h"

/* Where every VMM has its end of the link. */
#define MACHINE_LINK_FD 3
/* For one exchange with a VMM, which may first have to flush its disks. */
#define MACHINE_PATIENCE_MS 60000

struct machine_private {
	int control; /* a socket that only we and the VMM hold */
	int saved;   /* where QEMU writes its state */
	int mapper;  /* during a restore: reaches qemu-preload.so */
	uint64_t deadline_ms;
	struct buf replies;                /* from QEMU, not yet read as lines */
	int64_t serial;                    /* of the last command to QEMU */
	bool has_bitmap;                   /* QEMU is marking the blocks that it writes */
	unsigned filled_slots, disk_files; /* what QEMU was given after its start */

	bool held;    /* the VMM has stopped the guest for a snapshot, and waits to be told */
	bool lost;    /* an exchange broke off, so what has changed is no longer known */
	bool can_map; /* the VMM serves runtime/vmm/mapper.h */
	struct snapshot_shape shape;
	struct snapshot_id parent, latest;
	struct pages pages; /* set up by the first snapshot, or by a restore */
	struct blocks blocks;
	const struct machine_steps *steps;
};

/* The VMM's ends of the machine's sockets. */
struct machine_ends {
	int link, console, complaints, control;
};

#define MACHINE_NO_ENDS        \
	{                      \
		-1, -1, -1, -1 \
	}

/* After this, whatever it returns, a start that fails calls machine_abandon. */
int machine_prepare(const struct backend *backend, const struct machine_config *config,
		    struct machine *machine, struct machine_ends *ends, struct error *err);
void machine_close_ends(struct machine_ends *ends);
/* Runs in the child, in the sandbox's cgroup. Returns only to say why it could not exec. */
typedef void machine_becoming(const struct machine_config *config, const void *context,
			      struct error *err);
int machine_fork(const struct machine_config *config, struct machine *machine, int complaints,
		 machine_becoming *become, const void *context, struct error *err);

/* Another descriptor for the file, through which it cannot be written. */
int machine_reopen_to_read(int fd, struct error *err);
/* For the first `slots` of runtime/vmm/layout.h. */
void machine_kernel_line(const struct machine_config *config, unsigned slots, struct buf *line);

/* An exchange on the control socket. All of its steps share one deadline. */
void machine_begin_exchange(struct machine *machine);
int machine_send(struct machine *machine, const void *data, size_t size, struct error *err);
int machine_send_to(struct machine *machine, int socket, const void *data, size_t size,
		    struct error *err);
/* One byte, and the descriptor with it. */
int machine_send_fd(int socket, char byte, int fd, struct error *err);
/* Waits until the control socket or `other`, which may be -1, is readable. */
int machine_await(struct machine *machine, int other, struct error *err);
int machine_receive(struct machine *machine, void *data, size_t size, struct error *err);
int machine_receive_from(struct machine *machine, int socket, void *data, size_t size,
			 struct error *err);

/* What the host's kernel does to any VMM. */
int machine_pause(struct machine *machine, struct error *err);
int machine_continue(struct machine *machine, struct error *err);
void machine_stop(const struct machine *machine);

/* machine_snapshot.c: a snapshot and a restore, around the steps that differ between VMMs. */

struct machine_saved {
	uint64_t address;
	struct buf state;
	struct buf log; /* a bit for each page written since the last time; empty if not known */
};

struct machine_steps {
	/* For a VMM that keeps no log of writes: which of its descriptors may be a userfaultfd. */
	int watch_fd;
	/* Asks, calls machine_continue, and listens. The guest then stands still. */
	int (*save)(struct machine *machine, struct machine_saved *saved, struct error *err);
	/* Starts a VMM whose guest does not run yet, on the chain's flat file if it has one. */
	int (*start_empty)(const struct machine_config *config, const struct snapshot_chain *chain,
			   struct machine *machine, uint64_t *address, struct error *err);
	/* Gives the socket, which stays the machine's, on which the VMM now awaits a batch. */
	int (*reach_mapper)(struct machine *machine, struct error *err);
	/* The guest then runs, unless the machine is `held`. */
	int (*load)(struct machine *machine, const struct buf *state, struct error *err);
	/*
	 * The guest stands still. Marks the blocks written since the last time, or since a restore
	 * with `scratch_restored`. It fails unless it can mark them all.
	 */
	int (*find_written_blocks)(struct machine *machine, struct error *err);
};

int machine_snapshot(const struct machine_steps *steps, struct machine *machine, int fd,
		     struct error *err);
int machine_restore(const struct backend *backend, const struct machine_steps *steps,
		    const struct machine_config *config, const int *snapshots, size_t count,
		    struct machine *machine, struct error *err);

static inline bool machine_has_pages_to_load(const struct snapshot_chain *chain)
{
	return chain->count > 1 || !chain->trailers->flat;
}

int machine_load_memory(const struct machine_steps *steps, const struct snapshot_chain *chain,
			struct machine *machine, struct error *err);
struct snapshot_shape machine_shape(const struct backend *backend,
				    const struct machine_config *config);
