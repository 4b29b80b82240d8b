/*
 * The link: messages and byte streams over one descriptor, the same code at both ends. It trusts
 * nothing that the peer sends. A stream's sender may send only what its receiver gave credit for,
 * so a stalled reader stalls only itself, and no queue grows beyond its stream's window.
 */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "common/buf.h"
#include "common/loop.h"
#include "common/wire.h"

struct link_stream;

/* Of these, only `done` may close or free the stream. */
struct link_stream_ops {
	/* As read(2) and write(2) that do not block. After EAGAIN, call link_stream_wake. */
	ssize_t (*read)(struct link_stream *stream, void *data, size_t size);
	ssize_t (*write)(struct link_stream *stream, const void *data, size_t size);
	/* Optional: the peer ended its data, and all of it has been written. */
	void (*ended)(struct link_stream *stream);
	/* Both directions are over, and the link has let go of the stream. */
	void (*done)(struct link_stream *stream);
	/* Optional: as `read`, but into a pipe; -1 with EINVAL if this stream cannot. */
	ssize_t (*splice)(struct link_stream *stream, int pipe, size_t size);
};

enum link_direction {
	LINK_SEND = 1,
	LINK_RECEIVE = 2
};

/* Its owner embeds it, and leaves the members to the link. It may read `cut` and `stopped`. */
struct link_stream {
	struct link *link; /* NULL when not open */
	const struct link_stream_ops *ops;
	uint32_t id;
	unsigned directions; /* those still open */
	bool cut;            /* the link was lost before the peer had ended its data */
	bool stopped;        /* the peer wanted no more of ours */
	bool readable, writable, peer_ended, queued, bulk;
	uint32_t credit;    /* bytes that we may send */
	uint32_t window;    /* the most that we hold for the stream */
	uint32_t allowance; /* bytes that the peer may send */
	struct buf backlog; /* received, not yet written */
	LIST_ENTRY(link_stream) bucket;
	TAILQ_ENTRY(link_stream) turn;
};

struct link {
	/* A whole message whose type and size are right for the peer. The body is unaligned. */
	void (*message)(struct link *link, struct wire_header header, const void *body);
	/* Called once. `violation` is NULL if the peer just went away. Backlogs still drain. */
	void (*lost)(struct link *link, const char *violation);
	enum wire_side peer;
	uint16_t epoch;

	/* The rest is private. */
	struct watch watch;
	struct timer pump;
	struct buf in, out;
	bool out_blocked;
	int staging[2]; /* a pipe, if `splices` */
	bool splices;
	struct timer lull;            /* active while spliced frames keep coming */
	size_t staged, before_staged; /* bytes in that pipe, and the bytes of `out` that go first */
	struct wire_header data; /* the WIRE_DATA frame being received; `length` is what remains */
	struct buf awaited;      /* a frame before which all is skipped */
	LIST_HEAD(link_bucket, link_stream) buckets[64];
	TAILQ_HEAD(link_turns, link_stream) turns;
};

/* Takes over the descriptor. The caller sets the public members first, and zeroes the rest. */
int link_open(struct link *link, int fd);
/* For a descriptor that takes whole pages from a pipe, as a console port does: saves two copies. */
int link_enable_splicing(struct link *link);
/* Hangs up on the peer, and calls `lost`. */
void link_close(struct link *link, const char *violation);
void link_send(struct link *link, enum wire_type type, uint32_t id, const void *body, size_t size);
/* Whether everything that was sent has been written. */
bool link_idle(const struct link *link);
/* Writes what the descriptor takes now, without waiting for the loop. */
void link_flush(struct link *link);

/*
 * The host's side of a restore. The link starts afresh on another descriptor, which it takes over,
 * with `unsent` as its first bytes. Its streams stay.
 */
int link_reopen(struct link *link, int fd, const struct buf *unsent);
/* Skips what the guest sends until a WIRE_SYNCED of this epoch with this mark. */
void link_await_mark(struct link *link, const uint8_t mark[WIRE_MARK_SIZE]);
/*
 * Either side, at the start of an epoch. The streams that last (wire.h) begin again with no credit.
 * The others are cut, without a word to the peer, and their ids are free again.
 */
void link_resynchronise(struct link *link);

/*
 * Both ends open a stream in response to the same message. Frames for a stream that is not open are
 * dropped, so ids are never used twice.
 */
void link_stream_open(struct link *link, struct link_stream *stream, uint32_t id,
		      unsigned directions, uint32_t window, const struct link_stream_ops *ops);
bool link_has_stream(struct link *link, uint32_t id);
/* Says that `read` (LINK_SEND) or `write` (LINK_RECEIVE) is worth another try. */
void link_stream_wake(struct link_stream *stream, unsigned directions);
/* Ends both directions at once; `done` follows from the loop. */
void link_stream_abort(struct link_stream *stream);
/* The same without calling `done`. Harmless if the stream is not open. */
void link_stream_close(struct link_stream *stream);
