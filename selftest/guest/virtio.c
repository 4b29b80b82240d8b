/* A disk driver of the probe's own, on the device's registers, which can break each rule. */
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/loop.h"
#include "runtime/vmm/layout.h"
#include "selftest/guest/flaws.h"
#include "selftest/guest/probe.h"

#define QUEUE_SIZE 8
#define SECTOR 512
#define MAGIC 0x74726976
#define NO_MEMORY (UINT64_C(1) << 39)
#define NO_STATUS 0xff
/* A device may answer a flawed request with silence. */
#define SILENCE_MS 150

/* One page, so that it is in one piece for the device too. */
struct shared {
	struct vring_desc table[QUEUE_SIZE];
	struct {
		uint16_t flags, index, ring[QUEUE_SIZE], event;
	} avail;
	_Alignas(16) struct {
		uint16_t flags, index;
		struct vring_used_elem ring[QUEUE_SIZE];
		uint16_t event;
	} used;
	struct virtio_blk_outhdr header;
	char data[SECTOR];
	uint8_t status;
};

static volatile uint32_t *registers;
static _Alignas(PAGE) struct shared shared;
static uint64_t base;

#define ADDRESS_OF(member) (base + offsetof(struct shared, member))
#define REGISTER(name) registers[VIRTIO_MMIO_##name / sizeof(uint32_t)]

static void start_device(uint64_t table)
{
	const uint32_t known = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;

	REGISTER(STATUS) = 0;
	REGISTER(STATUS) = known;
	REGISTER(DRIVER_FEATURES_SEL) = 0;
	REGISTER(DRIVER_FEATURES) = 1U << VIRTIO_RING_F_INDIRECT_DESC;
	REGISTER(DRIVER_FEATURES_SEL) = 1;
	REGISTER(DRIVER_FEATURES) = 1U << (VIRTIO_F_VERSION_1 - 32);
	REGISTER(STATUS) = known | VIRTIO_CONFIG_S_FEATURES_OK;
	REGISTER(QUEUE_NUM) = QUEUE_SIZE;
	REGISTER(QUEUE_DESC_LOW) = table;
	REGISTER(QUEUE_DESC_HIGH) = table >> 32;
	REGISTER(QUEUE_AVAIL_LOW) = ADDRESS_OF(avail);
	REGISTER(QUEUE_AVAIL_HIGH) = ADDRESS_OF(avail) >> 32;
	REGISTER(QUEUE_USED_LOW) = ADDRESS_OF(used);
	REGISTER(QUEUE_USED_HIGH) = ADDRESS_OF(used) >> 32;
	REGISTER(QUEUE_READY) = 1;
	REGISTER(STATUS) = known | VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
}

static void spoil(enum flaw flaw)
{
	struct vring_desc *header = &shared.table[0], *data = header + 1, *status = header + 2;

	switch (flaw) {
	case FLAW_DATA_OUTSIDE:
		data->addr = NO_MEMORY;
		break;
	case FLAW_DATA_WRAPS:
		data->addr = UINT64_MAX - SECTOR / 2;
		break;
	case FLAW_DATA_HUGE:
		data->len = UINT32_MAX - SECTOR + 1;
		break;
	case FLAW_LOOP:
		data->next = 0;
		break;
	case FLAW_NEXT_BEYOND:
		data->next = UINT16_MAX;
		break;
	case FLAW_HEAD_BEYOND:
		shared.avail.ring[0] = UINT16_MAX;
		break;
	case FLAW_INDIRECT_SIZE:
		*header = (struct vring_desc){ base, sizeof *header + 1, VRING_DESC_F_INDIRECT };
		break;
	case FLAW_INDIRECT_OUTSIDE:
		*header = (struct vring_desc){ NO_MEMORY, PAGE, VRING_DESC_F_INDIRECT };
		break;
	case FLAW_ORDER:
		header->flags |= VRING_DESC_F_WRITE;
		break;
	case FLAW_NO_STATUS:
		status->flags = 0;
		break;
	case FLAW_SHORT_HEADER:
		*header = (struct vring_desc){ header->addr, 1, VRING_DESC_F_NEXT, 2 };
		break;
	case FLAW_TOO_MANY:
		shared.avail.index = INT16_MAX;
		break;
	default:
		break;
	}
}

static void offer(uint32_t type, uint64_t sector, enum flaw flaw)
{
	const uint16_t direction = type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0;

	shared.header = (struct virtio_blk_outhdr){ type, .sector = sector };
	shared.table[0] = (struct vring_desc){ ADDRESS_OF(header), sizeof shared.header,
					       VRING_DESC_F_NEXT, 1 };
	shared.table[1] =
		(struct vring_desc){ ADDRESS_OF(data), SECTOR, VRING_DESC_F_NEXT | direction, 2 };
	shared.table[2] = (struct vring_desc){ ADDRESS_OF(status), 1, VRING_DESC_F_WRITE };
	shared.avail.flags = VRING_AVAIL_F_NO_INTERRUPT;
	shared.avail.index = 1;
	spoil(flaw);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	REGISTER(QUEUE_NOTIFY) = 0;
}

/* SLOT TYPE SECTOR FLAW: takes the disk from the kernel's driver, and makes one request. */
int verb_disk(char **args)
{
	const unsigned slot = LAYOUT_FIRST_DISK + number(args[0]);
	const enum flaw flaw = number(args[3]);

	shared = (struct shared){ .data = FLAW_MARK, .status = NO_STATUS };
	need(mlockall(MCL_CURRENT) == 0, "pin its memory");
	base = physical_address(&shared);
	leave_workload();
	file_printf(AT_FDCWD, "/sys/bus/virtio/drivers/virtio_blk/unbind", "virtio%u", slot);
	registers = map_physical(LAYOUT_MMIO_BASE + slot * LAYOUT_MMIO_SIZE, LAYOUT_MMIO_SIZE);
	need(REGISTER(DEVICE_ID) == VIRTIO_ID_BLOCK, "find the disk");

	start_device(flaw == FLAW_TABLE_OUTSIDE ? NO_MEMORY : ADDRESS_OF(table));
	if (flaw == FLAW_NO_QUEUE) {
		REGISTER(QUEUE_SEL) = UINT16_MAX;
		REGISTER(QUEUE_NUM) = UINT32_MAX;
		REGISTER(QUEUE_NOTIFY) = UINT16_MAX;
	} else {
		offer(number(args[1]), number(args[2]), flaw);
	}
	for (uint64_t end = loop_now() + (flaw ? SILENCE_MS : PATIENCE_MS);
	     !__atomic_load_n(&shared.used.index, __ATOMIC_ACQUIRE) && loop_now() < end;)
		usleep(1000);
	REGISTER(STATUS) = 0;

	errno = 0;
	if (shared.status == VIRTIO_BLK_S_OK)
		return reached("the device carried it out");
	need(flaw || shared.status != NO_STATUS, "get an answer from the disk");
	return blocked(shared.status == NO_STATUS ? "the device ignored it"
						  : "the device failed it");
}

/* SLOTS: names the virtio device in each, whether or not the kernel was told of it. */
int verb_devices(char **args)
{
	leave_workload();
	for (uint64_t slot = 0; slot < number(args[0]); slot++) {
		registers =
			map_physical(LAYOUT_MMIO_BASE + slot * LAYOUT_MMIO_SIZE, LAYOUT_MMIO_SIZE);

		const uint32_t id = REGISTER(MAGIC_VALUE) == MAGIC ? REGISTER(DEVICE_ID) : 0;
		const char *name = id == VIRTIO_ID_BLOCK     ? "blk"
				   : id == VIRTIO_ID_CONSOLE ? "console"
				   : id == VIRTIO_ID_BALLOON ? "balloon"
							     : NULL;
		if (name)
			printf("virtio-%s\n", name);
		else if (id)
			printf("virtio-%u\n", id);
	}
	return PROBE_REACHED;
}
