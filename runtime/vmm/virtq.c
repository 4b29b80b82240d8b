#include "runtime/vmm/virtq.h"

#include <linux/virtio_ring.h>

#include "common/little.h"
#include "runtime/vmm/guest_once.h"

#define BAD_RING "placing a virtqueue where it has no memory"

/* Both rings are two 16-bit fields, then `size` entries, then the event index. */
#define RING_FLAGS 0
#define RING_INDEX 2
#define RING_ENTRIES 4

/* The sum may wrap, which gives one more address for the accessor to judge. */
/*@ assigns \nothing; */
static gpa_t at(gpa_t base, uint64_t offset)
{
	return (gpa_t){ base.value + offset };
}

/*@ assigns \nothing; */
static gpa_t avail_entry(const struct virtq *queue, uint16_t index)
{
	return at(queue->avail, RING_ENTRIES + index * sizeof(uint16_t));
}

/*@ assigns \nothing; */
static gpa_t used_entry(const struct virtq *queue, uint16_t index)
{
	return at(queue->used, RING_ENTRIES + index * sizeof(struct vring_used_elem));
}

/*@ assigns \nothing;
    ensures \result ==> 0 < queue->size <= VIRTQ_MAX_SIZE; */
static bool is_usable(const struct virtq *queue)
{
	return queue->ready && queue->size > 0 && queue->size <= VIRTQ_MAX_SIZE;
}

/*@ requires \valid_read(bytes + (0 .. sizeof(struct vring_desc) - 1)); assigns \nothing; */
static struct vring_desc decode(const uint8_t *bytes)
{
	return (struct vring_desc){ little_load64(bytes), little_load32(bytes + 8),
				    little_load16(bytes + 12), little_load16(bytes + 14) };
}

/*@ requires guest_mapped(*memory) && virtq_checked(*chain, *memory);
    assigns *chain, GUEST_BITMAP(memory);
    ensures virtq_checked(*chain, *memory);
    ensures chain->head == \old(chain->head);
    ensures \result == \null ==> chain->count == \old(chain->count) + 1; */
static violation_t add_part(struct virtq_chain *chain, const struct guest_memory *memory,
			    struct vring_desc descriptor)
{
	bool writable = descriptor.flags & VRING_DESC_F_WRITE;

	if (chain->count == VIRTQ_MAX_SIZE)
		return "a descriptor chain that loops or is too long";
	if (!writable && chain->readable < chain->count)
		return "a readable descriptor after a writable one";
	if (chain->readable_bytes + chain->writable_bytes + descriptor.len > UINT32_MAX)
		return "a descriptor chain of 4 GiB or more";

	uint8_t *bytes = guest_span(memory, (gpa_t){ descriptor.addr }, descriptor.len,
				    writable ? GUEST_WRITE : GUEST_READ);
	if (!bytes)
		return "a descriptor that points outside its memory";
	chain->parts[chain->count] = (struct iovec){ bytes, descriptor.len };
	chain->count++;
	if (writable) {
		chain->writable_bytes += descriptor.len;
	} else {
		chain->readable_bytes += descriptor.len;
		chain->readable++;
	}
	return NULL;
}

/*@ requires guest_mapped(*memory) && virtq_checked(*chain, *memory);
    requires queue->size <= VIRTQ_MAX_SIZE;
    assigns *chain, GUEST_BITMAP(memory);
    ensures virtq_checked(*chain, *memory);
    ensures \result == \null ==> chain->head < VIRTQ_MAX_SIZE; */
static violation_t walk(const struct virtq *queue, const struct guest_memory *memory,
			struct virtq_chain *chain)
{
	gpa_t table = queue->table;
	uint32_t table_size = queue->size;
	uint16_t index = chain->head;
	bool indirect = false;
	uint8_t bytes[sizeof(struct vring_desc)];

	/* Ends, since each turn adds a part or enters the one indirect table. */
	/*@ loop invariant virtq_checked(*chain, *memory);
	    loop invariant chain->head < VIRTQ_MAX_SIZE ||
		(index == chain->head && table_size <= VIRTQ_MAX_SIZE);
	    loop assigns table, table_size, index, indirect, bytes[..], GUEST_BITMAP(memory),
		*chain;
	    loop variant VIRTQ_MAX_SIZE - chain->count + (indirect ? 0 : 1); */
	for (;;) {
		if (index >= table_size)
			return "a descriptor index beyond its table";
		if (!guest_read(memory, at(table, index * sizeof bytes), bytes, sizeof bytes))
			return "a descriptor table outside its memory";

		struct vring_desc descriptor = decode(bytes);
		if (descriptor.flags & VRING_DESC_F_INDIRECT) {
			if (indirect || descriptor.flags & VRING_DESC_F_NEXT ||
			    descriptor.len % sizeof descriptor != 0)
				return "a malformed indirect descriptor";
			indirect = true;
			table = (gpa_t){ descriptor.addr };
			table_size = descriptor.len / sizeof descriptor;
			index = 0;
			continue;
		}

		violation_t violation = add_part(chain, memory, descriptor);
		if (violation || !(descriptor.flags & VRING_DESC_F_NEXT))
			return violation;
		index = descriptor.next;
	}
}

violation_t virtq_peek(const struct virtq *queue, const struct guest_memory *memory, uint16_t skip,
		       struct virtq_chain *chain)
{
	uint16_t wanted = (uint16_t)(queue->next_avail + skip), offered;

	chain->count = chain->readable = 0;
	chain->readable_bytes = chain->writable_bytes = 0;
	if (!is_usable(queue))
		return NULL;
	if (!guest_load16(memory, at(queue->avail, RING_INDEX), &offered))
		return BAD_RING;
	/* The second look catches a chain that was added before the guest could see our request. */
	if (offered == wanted && !(guest_store16(memory, used_entry(queue, queue->size), wanted) &&
				   guest_load16(memory, at(queue->avail, RING_INDEX), &offered)))
		return BAD_RING;

	uint16_t waiting = (uint16_t)(offered - queue->next_avail);
	if (waiting > queue->size)
		return "offering more buffers than its virtqueue holds";
	if (waiting <= skip)
		return NULL;
	if (!guest_load16(memory, avail_entry(queue, wanted % queue->size), &chain->head))
		return BAD_RING;
	return walk(queue, memory, chain);
}

void virtq_take(struct virtq *queue)
{
	queue->next_avail++;
}

violation_t virtq_return(struct virtq *queue, const struct guest_memory *memory, uint16_t head,
			 uint32_t written)
{
	const uint8_t entry[sizeof(struct vring_used_elem)] = {
		head, head >> 8, 0, 0, written, written >> 8, written >> 16, written >> 24
	};

	if (!is_usable(queue) ||
	    !guest_write(memory, used_entry(queue, queue->next_used % queue->size), entry,
			 sizeof entry))
		return BAD_RING;
	queue->next_used++;
	return guest_store16(memory, at(queue->used, RING_INDEX), queue->next_used) ? NULL
										    : BAD_RING;
}

bool virtq_announce(struct virtq *queue, const struct guest_memory *memory, bool event_index)
{
	uint16_t before = queue->announced, wish;

	queue->announced = queue->next_used;
	if (before == queue->next_used ||
	    !guest_load16(memory,
			  event_index ? avail_entry(queue, queue->size)
				      : at(queue->avail, RING_FLAGS),
			  &wish))
		return false;
	if (!event_index)
		return !(wish & VRING_AVAIL_F_NO_INTERRUPT);
	/* Whether the entry that it waits for is among the new ones. */
	return (uint16_t)(queue->next_used - wish - 1) < (uint16_t)(queue->next_used - before);
}

/* What a part has of `length` bytes from `*start`, which then counts from the next part. */
/*@ assigns *start;
    ensures \result.iov_len <= length && \base_addr(\result.iov_base) == \base_addr(base);
    ensures 0 <= (char *)\result.iov_base - (char *)base <= size - \result.iov_len; */
static struct iovec cut(void *base, size_t size, uint64_t *start, uint64_t length)
{
	uint64_t skipped = *start < size ? *start : size;
	uint64_t rest = size - skipped;

	*start -= skipped;
	return (struct iovec){ (char *)base + skipped, rest < length ? rest : length };
}

unsigned virtq_slice(const struct iovec *parts, unsigned count, uint64_t start, uint64_t length,
		     struct iovec *out)
{
	unsigned used = 0;
	uint64_t done = 0;

	/*@ loop invariant used <= i <= count && 0 <= done <= length;
	    loop invariant virtq_reachable(parts, count);
	    loop invariant virtq_reachable(out, used);
	    loop invariant virtq_at_most(out, used, done);
	    loop assigns i, used, done, start, out[0 .. count - 1], virtq_starts[..];
	    loop variant count - i; */
	for (unsigned i = 0; i < count && done < length; i++) {
		struct iovec piece =
			cut(parts[i].iov_base, parts[i].iov_len, &start, length - done);

		if (piece.iov_len == 0)
			continue;
		/*@ ghost virtq_starts[used] = done; */
		out[used].iov_base = piece.iov_base;
		out[used].iov_len = piece.iov_len;
		used++;
		done += piece.iov_len;
	}
	return used;
}

void virtq_copy_from(const struct virtq_chain *chain, uint64_t start, void *to, size_t length)
{
	size_t done = 0;

	/*@ loop invariant i <= chain->readable && done <= length;
	    loop assigns i, done, start, ((uint8_t *)to)[0 .. length - 1];
	    loop variant chain->readable - i; */
	for (unsigned i = 0; i < chain->readable && done < length; i++) {
		struct iovec piece = cut(chain->parts[i].iov_base, chain->parts[i].iov_len, &start,
					 length - done);

		guest_once_copy((uint8_t *)to + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
}

void virtq_copy_to(const struct virtq_chain *chain, const void *from, size_t length)
{
	uint64_t start = 0;
	size_t done = 0;

	/*@ loop invariant done <= length;
	    loop assigns i, done, start, GUEST_BYTES(&virtq_memory);
	    loop variant chain->count - i; */
	for (unsigned i = chain->readable; i < chain->count && done < length; i++) {
		struct iovec piece = cut(chain->parts[i].iov_base, chain->parts[i].iov_len, &start,
					 length - done);

		guest_once_copy(piece.iov_base, (const uint8_t *)from + done, piece.iov_len);
		done += piece.iov_len;
	}
}
