/*
 * A split virtqueue (virtio 1.2, section 2.7). No pointer into a ring is kept and no field of one
 * is trusted, so every value of struct virtq is safe to use, whoever chose it.
 */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

#include "runtime/vmm/guest_memory.h"

#define VIRTQ_MAX_SIZE 256

/* NULL, or what the guest did wrong, to follow "the guest was stopped for". */
typedef const char *violation_t;

struct virtq {
	gpa_t table, avail, used;
	uint16_t size, ready;
	uint16_t next_avail, next_used;
	uint16_t announced; /* next_used, as it was when an interrupt was last considered */
	uint16_t unused[3];
};

/* A checked copy of a chain: first the parts that the device may read, then those it may write. */
struct virtq_chain {
	uint16_t head;
	unsigned count, readable; /* a count of 0: there was no chain */
	uint64_t readable_bytes, writable_bytes;
	struct iovec parts[VIRTQ_MAX_SIZE];
};

/*
 * Copies the chain that comes after the next `skip`, and leaves it in the queue. If there is none,
 * the guest is asked to notify us of the one that it adds next.
 */
violation_t virtq_peek(const struct virtq *queue, const struct guest_memory *memory, uint16_t skip,
		       struct virtq_chain *chain);
/* Takes the next chain, which is then ours until it is returned. */
void virtq_take(struct virtq *queue);
violation_t virtq_return(struct virtq *queue, const struct guest_memory *memory, uint16_t head,
			 uint32_t written);
/* Whether the guest wants to hear of what was returned since the last call. */
bool virtq_announce(struct virtq *queue, const struct guest_memory *memory, bool event_index);

/* Cuts a range of bytes out of some parts. `out` has room for `count`. Returns how many it used. */
unsigned virtq_slice(const struct iovec *parts, unsigned count, uint64_t start, uint64_t length,
		     struct iovec *out);
/* The caller has seen that the chain is long enough. */
void virtq_copy_from(const struct virtq_chain *chain, uint64_t start, void *to, size_t length);
void virtq_copy_to(const struct virtq_chain *chain, const void *from, size_t length);
