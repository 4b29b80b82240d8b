/*
 * The virtio-mmio transport (virtio 1.2, section 4.2), without the legacy interface. Devices know
 * nothing of KVM: all that they ask of the host is in struct virtio_host.
 */
#pragma once

#include "common/base.h"
#include "runtime/vmm/virtq.h"

#define VIRTIO_MAX_QUEUES 6
#define VIRTIO_CONFIG_SIZE 64
#define VIRTIO_FEATURE(bit) (UINT64_C(1) << (bit))

struct block_op;

struct virtio_host {
	struct guest_memory memory;
	void (*interrupt)(unsigned slot);
	/* Starts an operation, and later passes its result to block_complete. */
	void (*submit)(const struct block_op *op);
	/* Returns once all that was submitted has been completed. */
	void (*drain)(void);
	/* Whole pages, whose contents the guest has no more use for. */
	void (*release)(void *pages, size_t size);
	uint64_t (*now_ns)(void);
};

struct virtio;

struct virtio_type {
	uint32_t id;
	uint16_t queue_sizes[VIRTIO_MAX_QUEUES];
	/* Does a bounded amount of the work in its queues, and sets `unfinished` if more is left.
	 */
	violation_t (*serve)(struct virtio *device);
	/* Optional. Forgets what it was doing with one queue, and touches its buffers no more. */
	void (*abandon)(struct virtio *device, unsigned queue);
};

/* What the guest has set, and a snapshot holds. Any value is safe. */
struct virtio_state {
	uint64_t features;
	uint32_t status, interrupt;
	uint32_t device_features_word, driver_features_word, selected_queue, unused;
	struct virtq queues[VIRTIO_MAX_QUEUES];
};

struct virtio {
	const struct virtio_type *type;
	const struct virtio_host *host;
	unsigned slot;
	uint64_t features; /* those of its type that it offers */
	uint8_t config[VIRTIO_CONFIG_SIZE];
	bool unfinished;
	struct virtio_state state;
};

/* Whether an access to this register may run beside other calls. All else needs one lock. */
bool virtio_is_lock_free(uint32_t offset);
violation_t virtio_read(struct virtio *device, uint32_t offset, unsigned size, uint64_t *value);
violation_t virtio_write(struct virtio *device, uint32_t offset, unsigned size, uint64_t value);

bool virtio_is_live(const struct virtio *device);
/* Serves a live device, and then announces. */
violation_t virtio_serve(struct virtio *device);
/* Interrupts the guest if it wants to hear of the buffers that were returned. */
void virtio_announce(struct virtio *device);
