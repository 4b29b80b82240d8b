#include "runtime/vmm/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#define MAGIC 0x74726976  /* "virt" */
#define VENDOR 0x64786273 /* "sbxd" */
#define MODERN 2

#define LIVE (VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK)
#define BAD_REGISTER "using a virtio register that does not exist"

static uint64_t offered_features(const struct virtio *device)
{
	return device->features | VIRTIO_FEATURE(VIRTIO_F_VERSION_1) |
	       VIRTIO_FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |
	       VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX);
}

/* Zero if there is no such queue. */
static uint16_t selected_limit(const struct virtio *device)
{
	uint32_t index = device->state.selected_queue;

	return index < VIRTIO_MAX_QUEUES ? device->type->queue_sizes[index] : 0;
}

bool virtio_is_live(const struct virtio *device)
{
	return (device->state.status & (LIVE | VIRTIO_CONFIG_S_FAILED)) == LIVE;
}

void virtio_announce(struct virtio *device)
{
	bool event_index = device->state.features & VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX);
	bool wanted = false;

	for (size_t i = 0; i < VIRTIO_MAX_QUEUES; i++)
		wanted |= virtq_announce(&device->state.queues[i], &device->host->memory,
					 event_index);
	if (!wanted)
		return;
	__atomic_fetch_or(&device->state.interrupt, VIRTIO_MMIO_INT_VRING, __ATOMIC_SEQ_CST);
	device->host->interrupt(device->slot);
}

violation_t virtio_serve(struct virtio *device)
{
	device->unfinished = false;
	if (!virtio_is_live(device))
		return NULL;

	violation_t violation = device->type->serve(device);
	if (!violation)
		virtio_announce(device);
	return violation;
}

bool virtio_is_lock_free(uint32_t offset)
{
	return offset == VIRTIO_MMIO_INTERRUPT_STATUS || offset == VIRTIO_MMIO_INTERRUPT_ACK;
}

static violation_t read_register(const struct virtio *device, uint32_t offset, uint32_t *value)
{
	const struct virtio_state *state = &device->state;

	switch (offset) {
	case VIRTIO_MMIO_MAGIC_VALUE:
		*value = MAGIC;
		return NULL;
	case VIRTIO_MMIO_VERSION:
		*value = MODERN;
		return NULL;
	case VIRTIO_MMIO_DEVICE_ID:
		*value = device->type->id;
		return NULL;
	case VIRTIO_MMIO_VENDOR_ID:
		*value = VENDOR;
		return NULL;
	case VIRTIO_MMIO_DEVICE_FEATURES:
		*value = state->device_features_word < 2
				 ? offered_features(device) >> 32 * state->device_features_word
				 : 0;
		return NULL;
	case VIRTIO_MMIO_QUEUE_NUM_MAX:
		*value = selected_limit(device);
		return NULL;
	case VIRTIO_MMIO_QUEUE_READY:
		*value = selected_limit(device) && state->queues[state->selected_queue].ready;
		return NULL;
	case VIRTIO_MMIO_INTERRUPT_STATUS:
		*value = __atomic_load_n(&state->interrupt, __ATOMIC_SEQ_CST);
		return NULL;
	case VIRTIO_MMIO_STATUS:
		*value = state->status;
		return NULL;
	case VIRTIO_MMIO_SHM_LEN_LOW ... VIRTIO_MMIO_SHM_BASE_HIGH:
		*value = UINT32_MAX; /* there is no shared memory */
		return NULL;
	case VIRTIO_MMIO_CONFIG_GENERATION:
		*value = 0;
		return NULL;
	default:
		return BAD_REGISTER;
	}
}

static bool is_config(uint32_t offset, unsigned size)
{
	return offset >= VIRTIO_MMIO_CONFIG && size <= sizeof(uint64_t) &&
	       offset - VIRTIO_MMIO_CONFIG <= VIRTIO_CONFIG_SIZE - size;
}

violation_t virtio_read(struct virtio *device, uint32_t offset, unsigned size, uint64_t *value)
{
	uint32_t word = 0;

	*value = 0;
	if (is_config(offset, size)) {
		memcpy(value, device->config + (offset - VIRTIO_MMIO_CONFIG), size);
		return NULL;
	}

	violation_t violation =
		size == sizeof word ? read_register(device, offset, &word) : BAD_REGISTER;
	*value = word;
	return violation;
}

static void set_half(uint64_t *whole, bool high, uint32_t half)
{
	*whole = high ? (uint64_t)half << 32 | (uint32_t)*whole : *whole >> 32 << 32 | half;
}

static void abandon_queue(struct virtio *device, unsigned index)
{
	if (device->type->abandon)
		device->type->abandon(device, index);
	device->state.queues[index].ready = false;
}

static violation_t write_status(struct virtio *device, uint32_t status)
{
	struct virtio_state *state = &device->state;

	if (status == 0) {
		for (unsigned i = 0; i < VIRTIO_MAX_QUEUES; i++)
			abandon_queue(device, i);
		*state = (struct virtio_state){ 0 };
		return NULL;
	}
	if (state->status & ~status)
		return "clearing a bit of a device's status without a reset";
	/* The driver reads the status back to learn whether we agree. */
	if (state->features & ~offered_features(device) ||
	    !(state->features & VIRTIO_FEATURE(VIRTIO_F_VERSION_1)))
		status &= ~VIRTIO_CONFIG_S_FEATURES_OK;
	state->status = status;
	return virtio_serve(device);
}

static violation_t write_queue(struct virtio *device, uint32_t offset, uint32_t value)
{
	uint16_t limit = selected_limit(device);

	if (limit == 0)
		return "setting up a virtqueue that does not exist";

	struct virtq *queue = &device->state.queues[device->state.selected_queue];
	if (offset == VIRTIO_MMIO_QUEUE_READY && value == 0) {
		abandon_queue(device, device->state.selected_queue);
		return NULL;
	}
	if (queue->ready)
		return "changing a virtqueue that is in use";

	switch (offset) {
	case VIRTIO_MMIO_QUEUE_NUM:
		if (value == 0 || value > limit || value & (value - 1))
			return "giving a virtqueue a size that it cannot have";
		queue->size = value;
		return NULL;
	case VIRTIO_MMIO_QUEUE_READY:
		queue->ready = true;
		return NULL;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_DESC_HIGH:
		set_half(&queue->table.value, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
		return NULL;
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
		set_half(&queue->avail.value, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
		return NULL;
	case VIRTIO_MMIO_QUEUE_USED_LOW:
	case VIRTIO_MMIO_QUEUE_USED_HIGH:
		set_half(&queue->used.value, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
		return NULL;
	default:
		return BAD_REGISTER;
	}
}

violation_t virtio_write(struct virtio *device, uint32_t offset, unsigned size, uint64_t value)
{
	struct virtio_state *state = &device->state;
	uint32_t word = value;

	/* The one field that a driver writes is the balloon's size, which we have no use for. */
	if (is_config(offset, size))
		return NULL;
	if (size != sizeof word)
		return BAD_REGISTER;

	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		state->device_features_word = word;
		return NULL;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		state->driver_features_word = word;
		return NULL;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (state->status & VIRTIO_CONFIG_S_FEATURES_OK)
			return "changing a device's features after they were agreed";
		if (state->driver_features_word < 2)
			set_half(&state->features, state->driver_features_word, word);
		return NULL;
	case VIRTIO_MMIO_QUEUE_SEL:
		state->selected_queue = word;
		return NULL;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		return virtio_serve(device);
	case VIRTIO_MMIO_INTERRUPT_ACK:
		__atomic_fetch_and(&state->interrupt, ~word, __ATOMIC_SEQ_CST);
		return NULL;
	case VIRTIO_MMIO_STATUS:
		return write_status(device, word);
	case VIRTIO_MMIO_SHM_SEL:
		return NULL;
	default:
		return write_queue(device, offset, word);
	}
}
