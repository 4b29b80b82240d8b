/*
 * The monitor's devices on a host made of arrays, and a driver for them. The host aborts if a
 * device asks it for anything that a guest must not be able to cause.
 */
#pragma once

#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_console.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <stdio.h>
#include <sys/socket.h>

#include "runtime/vmm/balloon.h"
#include "runtime/vmm/board.h"

#define RIG_MEMORY (256 * KIB)
#define RIG_QUEUE_SIZE 8
/* Each queue's rings lie in 512 bytes below this, and buffers above. */
#define RIG_BUFFERS 0x8000
#define RIG_FILE_SIZE 4096
#define RIG_FILES 4
/* Three files that are only read, and one that is durable. */
#define RIG_IMAGE (LAYOUT_FIRST_DISK + WIRE_DISK_IMAGE)
#define RIG_SCRATCH (LAYOUT_FIRST_DISK + WIRE_DISK_SCRATCH)
#define RIG_EMPTY (LAYOUT_FIRST_DISK + WIRE_DISK_WORKSPACE)

#define REQUIRE(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

static struct rig {
	struct board board;
	struct virtio_host host;
	uint64_t dirty[RIG_MEMORY / GUEST_PAGE / 64];
	uint8_t files[RIG_FILES][RIG_FILE_SIZE];
	struct {
		struct block_request *request;
		int64_t result;
	} started[WIRE_DISK_COUNT * BLOCK_QUEUE_SIZE * RIG_FILES];
	unsigned started_count, flushes, synced_writes, interrupts[LAYOUT_SLOTS];
	violation_t late_violation; /* from completing a request */
	uint64_t now, released;
	int peers[CONSOLE_PORTS];
	/* If set, the driver reaches a device through this, and not on `board`. */
	void (*bus)(uint64_t address, unsigned size, bool write, uint64_t *value);
	uint16_t next_descriptor[LAYOUT_SLOTS][VIRTIO_MAX_QUEUES];
} rig;

static inline void *rig_at(uint64_t address)
{
	return rig.host.memory.base + address;
}

static inline bool rig_holds(const void *bytes, size_t size)
{
	uintptr_t offset = (uintptr_t)bytes - (uintptr_t)rig.host.memory.base;

	return offset <= RIG_MEMORY && size <= RIG_MEMORY - offset;
}

static inline void rig_interrupt(unsigned slot)
{
	REQUIRE(slot < LAYOUT_SLOTS);
	rig.interrupts[slot]++;
}

static inline void rig_submit(const struct block_op *op)
{
	uint64_t done = 0;

	REQUIRE(op->file < RIG_FILES && op->offset <= RIG_FILE_SIZE &&
		op->length <= RIG_FILE_SIZE - op->offset);
	REQUIRE(op->verb == BLOCK_READ || op->file == RIG_FILES - 1);
	uint8_t *file = rig.files[op->file] + op->offset;
	for (const struct iovec *part = op->parts; part < op->parts + op->part_count; part++) {
		REQUIRE(rig_holds(part->iov_base, part->iov_len) &&
			part->iov_len <= op->length - done);
		if (op->verb == BLOCK_READ)
			memcpy(part->iov_base, file + done, part->iov_len);
		else
			memcpy(file + done, part->iov_base, part->iov_len);
		done += part->iov_len;
	}
	REQUIRE(done == (op->verb == BLOCK_READ || op->verb == BLOCK_WRITE ? op->length : 0));
	if (op->verb == BLOCK_DISCARD)
		memset(file, 0, op->length);
	rig.flushes += op->verb == BLOCK_FLUSH;
	rig.synced_writes += op->verb == BLOCK_WRITE && op->sync;
	REQUIRE(rig.started_count < ARRAY_LEN(rig.started));
	rig.started[rig.started_count].request = op->request;
	rig.started[rig.started_count++].result = (int64_t)done;
}

/* The newest first, since a host keeps no order. */
static inline void rig_drain(void)
{
	while (rig.started_count > 0) {
		unsigned last = --rig.started_count;

		rig.late_violation =
			block_complete(rig.started[last].request, rig.started[last].result)
				?: rig.late_violation;
	}
}

static inline void rig_release(void *pages, size_t size)
{
	REQUIRE(rig_holds(pages, size) && (uintptr_t)pages % GUEST_PAGE == 0 &&
		size % GUEST_PAGE == 0);
	memset(pages, 0, size);
	rig.released += size;
}

static inline uint64_t rig_now(void)
{
	return rig.now;
}

/* The driver */

static inline violation_t rig_access(unsigned slot, uint32_t offset, bool write, uint64_t *value)
{
	uint64_t address = LAYOUT_MMIO_BASE + slot * LAYOUT_MMIO_SIZE + offset;

	if (!rig.bus)
		return board_access(&rig.board, address, 4, write, value);
	rig.bus(address, 4, write, value);
	return NULL;
}

static inline violation_t rig_write(unsigned slot, uint32_t offset, uint64_t value)
{
	return rig_access(slot, offset, true, &value);
}

static inline uint32_t rig_read(unsigned slot, uint32_t offset)
{
	uint64_t value;

	REQUIRE(!rig_access(slot, offset, false, &value));
	return value;
}

static inline uint64_t rig_rings(unsigned slot, unsigned queue)
{
	return (slot * VIRTIO_MAX_QUEUES + queue) * 512;
}

static inline struct vring_desc *rig_table(unsigned slot, unsigned queue)
{
	return rig_at(rig_rings(slot, queue));
}

static inline struct vring_avail *rig_avail(unsigned slot, unsigned queue)
{
	return rig_at(rig_rings(slot, queue) + 128);
}

static inline struct vring_used *rig_used(unsigned slot, unsigned queue)
{
	return rig_at(rig_rings(slot, queue) + 256);
}

/* Accepts every feature but those in `refused`. */
static inline void rig_bind(unsigned slot, uint32_t refused)
{
	const uint32_t found = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;

	REQUIRE(!rig_write(slot, VIRTIO_MMIO_STATUS, 0) &&
		!rig_write(slot, VIRTIO_MMIO_STATUS, found));
	for (unsigned word = 0; word < 2; word++)
		REQUIRE(!rig_write(slot, VIRTIO_MMIO_DEVICE_FEATURES_SEL, word) &&
			!rig_write(slot, VIRTIO_MMIO_DRIVER_FEATURES_SEL, word) &&
			!rig_write(slot, VIRTIO_MMIO_DRIVER_FEATURES,
				   rig_read(slot, VIRTIO_MMIO_DEVICE_FEATURES) &
					   ~(word ? 0 : refused)));
	REQUIRE(!rig_write(slot, VIRTIO_MMIO_STATUS, found | VIRTIO_CONFIG_S_FEATURES_OK));
	for (unsigned queue = 0; !rig_write(slot, VIRTIO_MMIO_QUEUE_SEL, queue); queue++) {
		uint32_t size = MIN(rig_read(slot, VIRTIO_MMIO_QUEUE_NUM_MAX), RIG_QUEUE_SIZE);
		uint64_t rings = rig_rings(slot, queue);

		if (size == 0)
			break;
		memset(rig_at(rings), 0, 512);
		REQUIRE(!rig_write(slot, VIRTIO_MMIO_QUEUE_NUM, size) &&
			!rig_write(slot, VIRTIO_MMIO_QUEUE_DESC_LOW, rings) &&
			!rig_write(slot, VIRTIO_MMIO_QUEUE_AVAIL_LOW, rings + 128) &&
			!rig_write(slot, VIRTIO_MMIO_QUEUE_USED_LOW, rings + 256) &&
			!rig_write(slot, VIRTIO_MMIO_QUEUE_READY, 1));
	}
	REQUIRE(!rig_write(slot, VIRTIO_MMIO_STATUS,
			   rig_read(slot, VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_DRIVER_OK));
}

static inline void rig_offer_head(unsigned slot, unsigned queue, uint16_t head)
{
	struct vring_avail *avail = rig_avail(slot, queue);

	avail->ring[avail->idx % RIG_QUEUE_SIZE] = head;
	__atomic_add_fetch(&avail->idx, 1, __ATOMIC_SEQ_CST);
}

/* Chains the descriptors, and returns their head. */
static inline uint16_t rig_offer(unsigned slot, unsigned queue, const struct vring_desc *parts,
				 size_t count)
{
	uint16_t *next = &rig.next_descriptor[slot][queue], head = *next;

	for (size_t i = 0; i < count; i++) {
		struct vring_desc *descriptor = &rig_table(slot, queue)[*next];

		*descriptor = parts[i];
		descriptor->next = *next = (*next + 1) % RIG_QUEUE_SIZE;
		descriptor->flags |= i + 1 < count ? VRING_DESC_F_NEXT : 0;
	}
	rig_offer_head(slot, queue, head);
	return head;
}

#define OFFER(slot, queue, ...)                                      \
	rig_offer(slot, queue, (struct vring_desc[]){ __VA_ARGS__ }, \
		  ARRAY_LEN(((struct vring_desc[]){ __VA_ARGS__ })))
#define OUT(offset, length)                    \
	{                                      \
		RIG_BUFFERS + (offset), length \
	}
#define IN(offset, length)                                         \
	{                                                          \
		RIG_BUFFERS + (offset), length, VRING_DESC_F_WRITE \
	}

/* As the monitor's loop would, if poll found every socket ready. */
static inline violation_t rig_serve(void)
{
	for (unsigned port = 0; port < CONSOLE_PORTS; port++)
		rig.board.console.sockets[port].awaited = 0;
	return board_serve(&rig.board);
}

static inline void rig_control(uint32_t id, uint16_t event, uint16_t value)
{
	const struct virtio_console_control message = { id, event, value };

	memcpy(rig_at(RIG_BUFFERS), &message, sizeof message);
	OFFER(LAYOUT_CONSOLE, CONSOLE_CONTROL_OUT, OUT(0, sizeof message));
	REQUIRE(!rig_write(LAYOUT_CONSOLE, VIRTIO_MMIO_QUEUE_NOTIFY, CONSOLE_CONTROL_OUT));
}

/* Every device is bound when this returns. */
static inline int rig_open(void **state UNUSED)
{
	static const uint64_t sizes[] = { RIG_FILE_SIZE, RIG_FILE_SIZE, RIG_FILE_SIZE };
	const struct block_disk disks[WIRE_DISK_COUNT] = { { 0, 3, sizes },
							   { 3, 1, sizes, true, true } };
	int ends[CONSOLE_PORTS][2];

	memset(&rig, 0, sizeof rig);
	rig.host = (struct virtio_host){ { aligned_alloc(GUEST_PAGE, RIG_MEMORY), RIG_MEMORY,
					   rig.dirty },
					 rig_interrupt,
					 rig_submit,
					 rig_drain,
					 rig_release,
					 rig_now };
	memset(rig.host.memory.base, 0, RIG_MEMORY);
	for (unsigned port = 0; port < CONSOLE_PORTS; port++) {
		REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends[port]) == 0);
		setsockopt(ends[port][0], SOL_SOCKET, SO_SNDBUF, &(int){ 4096 }, sizeof(int));
		rig.peers[port] = ends[port][1];
	}
	for (unsigned file = 0; file < RIG_FILES; file++)
		memset(rig.files[file], 'a' + (int)file, RIG_FILE_SIZE);
	board_init(&rig.board, &rig.host, ends[CONSOLE_KERNEL][0], ends[CONSOLE_LINK][0], disks);
	for (unsigned slot = 0; slot < LAYOUT_SLOTS; slot++)
		rig_bind(slot, 0);
	return 0;
}

static inline int rig_close(void **state UNUSED)
{
	for (unsigned port = 0; port < CONSOLE_PORTS; port++) {
		close(rig.board.console.sockets[port].fd);
		close(rig.peers[port]);
	}
	free(rig.host.memory.base);
	return 0;
}

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_open, rig_close)

#define assert_violation(call, words)                 \
	do {                                          \
		violation_t found_ = (call);          \
		assert_contains(found_ ?: "", words); \
	} while (0)
