#include "runtime/vmm/virtq.h"

#include <linux/virtio_ring.h>
#include <string.h>

#define BAD_RING "placing a virtqueue where it has no memory"

/* Both rings are two 16-bit fields, then `size` entries, then the event index. */
#define RING_FLAGS 0
#define RING_INDEX 2
#define RING_ENTRIES 4

/* The sum may wrap, which gives one more address for the accessor to judge. */
static gpa_t at(gpa_t base, uint64_t offset)
{
	return (gpa_t){ base.value + offset };
}

static gpa_t avail_entry(const struct virtq *queue, uint16_t index)
{
	return at(queue->avail, RING_ENTRIES + index * sizeof(uint16_t));
}

static gpa_t used_entry(const struct virtq *queue, uint16_t index)
{
	return at(queue->used, RING_ENTRIES + index * sizeof(struct vring_used_elem));
}

static bool is_usable(const struct virtq *queue)
{
	return queue->ready && queue->size > 0 && queue->size <= VIRTQ_MAX_SIZE;
}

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

/* Ends, since each turn adds a part or enters the one indirect table. */
static violation_t walk(const struct virtq *queue, const struct guest_memory *memory,
			struct virtq_chain *chain)
{
	gpa_t table = queue->table;
	uint32_t table_size = queue->size;
	uint16_t index = chain->head;
	bool indirect = false;

	for (;;) {
		struct vring_desc descriptor;

		if (index >= table_size)
			return "a descriptor index beyond its table";
		if (!guest_read(memory, at(table, index * sizeof descriptor), &descriptor,
				sizeof descriptor))
			return "a descriptor table outside its memory";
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
	const struct vring_used_elem entry = { head, written };

	if (!is_usable(queue) ||
	    !guest_write(memory, used_entry(queue, queue->next_used % queue->size), &entry,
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
	return event_index ? vring_need_event(wish, queue->next_used, before)
			   : !(wish & VRING_AVAIL_F_NO_INTERRUPT);
}

unsigned virtq_slice(const struct iovec *parts, unsigned count, uint64_t start, uint64_t length,
		     struct iovec *out)
{
	unsigned used = 0;

	for (unsigned i = 0; i < count && length > 0; i++) {
		if (start >= parts[i].iov_len) {
			start -= parts[i].iov_len;
			continue;
		}

		uint64_t rest = parts[i].iov_len - start, step = rest < length ? rest : length;
		out[used++] = (struct iovec){ (uint8_t *)parts[i].iov_base + start, step };
		length -= step;
		start = 0;
	}
	return used;
}

void virtq_copy_from(const struct virtq_chain *chain, uint64_t start, void *to, size_t length)
{
	struct iovec slice[VIRTQ_MAX_SIZE];
	unsigned count = virtq_slice(chain->parts, chain->readable, start, length, slice);
	uint8_t *next = to;

	for (unsigned i = 0; i < count; next += slice[i++].iov_len)
		memcpy(next, slice[i].iov_base, slice[i].iov_len);
	/* As in guest_read. */
	__asm__ volatile("" : : "r"(to) : "memory");
}

void virtq_copy_to(const struct virtq_chain *chain, const void *from, size_t length)
{
	struct iovec slice[VIRTQ_MAX_SIZE];
	unsigned count = virtq_slice(chain->parts + chain->readable, chain->count - chain->readable,
				     0, length, slice);
	const uint8_t *next = from;

	for (unsigned i = 0; i < count; next += slice[i++].iov_len)
		memcpy(slice[i].iov_base, next, slice[i].iov_len);
}
