/*
 * A draft is a blob that is being written and hashed. It has no name until it is committed, so a
 * kill leaves nothing of it.
 */
#pragma once

#include "images/shelf.h"

struct draft {
	const struct shelf *shelf;
	struct blob blob;
	struct buf pending; /* callers may add to this, and then call draft_flush */
	struct digest_state hash;
	int error; /* of the first write that failed */
};

#define DRAFT_NONE            \
	{                     \
		.blob.fd = -1 \
	}

int draft_open(const struct shelf *shelf, const char *kind, struct draft *out, struct error *err);
void draft_close(struct draft *draft);
#define autodraft CLEANUP(draft_close)

static inline uint64_t draft_size(const struct draft *draft)
{
	return draft->blob.size + draft->pending.length;
}

/* A failure in these three is reported by the next draft_check or draft_finish. */
void draft_add(struct draft *draft, const void *data, size_t size);
void draft_pad_to(struct draft *draft, uint64_t size);
/* Writes what is pending, if it is enough to be worth a system call. */
void draft_flush(struct draft *draft);

int draft_check(const struct draft *draft, struct error *err);
/* Passes the file to the caller. */
int draft_finish(struct draft *draft, struct blob *out, struct error *err);
/* The same, as one more of `blobs`. */
int draft_finish_into(struct draft *draft, struct blobs *blobs, struct error *err);
