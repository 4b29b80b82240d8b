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

/*@ predicate virtq_reachable(struct iovec *parts, integer count) =
	\forall integer i; 0 <= i < count ==>
		\valid((uint8_t *)parts[i].iov_base + (0 .. parts[i].iov_len - 1));

    predicate virtq_checked(struct virtq_chain chain, struct guest_memory memory) =
	chain.readable <= chain.count <= VIRTQ_MAX_SIZE &&
	chain.readable_bytes + chain.writable_bytes <= UINT32_MAX &&
	\forall integer i; 0 <= i < chain.count ==>
		guest_holds(memory, (uint8_t *)chain.parts[i].iov_base, chain.parts[i].iov_len);
*/

/*
 * Copies the chain that comes after the next `skip`, and leaves it in the queue. If there is none,
 * the guest is asked to notify us of the one that it adds next.
 */
/*@ requires guest_mapped(*memory);
    assigns *chain, GUEST_BITMAP(memory), GUEST_BYTES(memory);
    ensures checked: virtq_checked(*chain, *memory);
    ensures head: \result == \null && chain->count > 0 ==> chain->head < VIRTQ_MAX_SIZE; */
violation_t virtq_peek(const struct virtq *queue, const struct guest_memory *memory, uint16_t skip,
		       struct virtq_chain *chain);
/* Takes the next chain, which is then ours until it is returned. */
/*@ assigns queue->next_avail; */
void virtq_take(struct virtq *queue);
/*@ requires guest_mapped(*memory);
    assigns queue->next_used, GUEST_BITMAP(memory), GUEST_BYTES(memory); */
violation_t virtq_return(struct virtq *queue, const struct guest_memory *memory, uint16_t head,
			 uint32_t written);
/* Whether the guest wants to hear of what was returned since the last call. */
/*@ requires guest_mapped(*memory); assigns queue->announced, GUEST_BITMAP(memory); */
bool virtq_announce(struct virtq *queue, const struct guest_memory *memory, bool event_index);

/* For the proofs alone: where each part of the last slice would start, were they laid in a row. */
/*@ ghost uint64_t virtq_starts[VIRTQ_MAX_SIZE]; */
/*@ predicate virtq_at_most(struct iovec *parts, integer count, integer bytes) =
	(\forall integer i; 0 <= i < count ==> 0 <= virtq_starts[i] <= bytes - parts[i].iov_len) &&
	\forall integer i, j; 0 <= i < j < count ==>
		virtq_starts[i] + parts[i].iov_len <= virtq_starts[j];
*/

/* Cuts a range of bytes out of some parts. `out` has room for `count`. Returns how many it used. */
/*@ requires count <= VIRTQ_MAX_SIZE && virtq_reachable(parts, count);
    requires \valid_read(parts + (0 .. count - 1)) && \valid(out + (0 .. count - 1));
    requires \base_addr(parts) != \base_addr(out);
    assigns out[0 .. count - 1], virtq_starts[..];
    ensures \result <= count && virtq_reachable(out, \result);
    ensures no_longer: virtq_at_most(out, \result, length); */
unsigned virtq_slice(const struct iovec *parts, unsigned count, uint64_t start, uint64_t length,
		     struct iovec *out);

/* These two stop where the chain does, so the caller has seen that it is long enough. */

/* For the proofs alone: the memory that the chain was checked against. */
/*@ ghost struct guest_memory virtq_memory; */

/*@ requires guest_mapped(virtq_memory) && virtq_checked(*chain, virtq_memory);
    requires \valid((uint8_t *)to + (0 .. length - 1));
    assigns ((uint8_t *)to)[0 .. length - 1]; */
void virtq_copy_from(const struct virtq_chain *chain, uint64_t start, void *to, size_t length);
/*@ requires guest_mapped(virtq_memory) && virtq_checked(*chain, virtq_memory);
    requires \valid_read((uint8_t *)from + (0 .. length - 1));
    assigns GUEST_BYTES(&virtq_memory); */
void virtq_copy_to(const struct virtq_chain *chain, const void *from, size_t length);
