#include "runtime/vmm/block.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>

#include "runtime/vmm/block_order.h"

/* A header and a status go with the data. */
#define MAX_SEGMENTS (BLOCK_QUEUE_SIZE - 2)
#define MAX_SEGMENT_BYTES (128 * KIB)
#define MAX_TRANSFER (MAX_SEGMENTS * MAX_SEGMENT_BYTES)
#define MAX_DISCARD GIB
/* How far ahead of its limits a guest may run. */
#define BURST_NS (NS_PER_SECOND / 10)

_Static_assert(BLOCK_QUEUE_SIZE == VIRTQ_MAX_SIZE, "any head has a request");

static bool is_within(const struct block *block, uint64_t sector, uint64_t length)
{
	return sector <= block->size / BLOCK_SECTOR && length % BLOCK_SECTOR == 0 &&
	       length <= block->size - sector * BLOCK_SECTOR;
}

/* Returns the status that refuses the request, or VIRTIO_BLK_S_OK. */
static uint8_t parse(const struct block *block, const struct virtq_chain *chain,
		     struct block_order *order)
{
	struct virtio_blk_outhdr header;
	struct virtio_blk_discard_write_zeroes range;
	uint64_t limit = MAX_TRANSFER;

	virtq_copy_from(chain, 0, &header, sizeof header);
	switch (header.type) {
	case VIRTIO_BLK_T_IN:
		*order = (struct block_order){ BLOCK_READ, .length = chain->writable_bytes - 1,
					       .parts = chain->parts + chain->readable,
					       .part_count = chain->count - chain->readable };
		break;
	case VIRTIO_BLK_T_OUT:
		*order = (struct block_order){ BLOCK_WRITE,
					       .length = chain->readable_bytes - sizeof header,
					       .start = sizeof header, .parts = chain->parts,
					       .part_count = chain->readable };
		break;
	case VIRTIO_BLK_T_FLUSH:
		*order = (struct block_order){ BLOCK_FLUSH,
					       .length = block->disk.durable ? block->size : 0 };
		return VIRTIO_BLK_S_OK;
	case VIRTIO_BLK_T_DISCARD:
		if (chain->readable_bytes != sizeof header + sizeof range)
			return VIRTIO_BLK_S_IOERR;
		virtq_copy_from(chain, sizeof header, &range, sizeof range);
		if (range.flags)
			return VIRTIO_BLK_S_UNSUPP;
		*order =
			(struct block_order){ BLOCK_DISCARD, .length = (uint64_t)range.num_sectors *
								       BLOCK_SECTOR };
		header.sector = range.sector;
		limit = MAX_DISCARD;
		break;
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
	if (order->length > limit || !is_within(block, header.sector, order->length) ||
	    (order->verb != BLOCK_READ && !block->disk.writable))
		return VIRTIO_BLK_S_IOERR;
	order->offset = header.sector * BLOCK_SECTOR;
	return VIRTIO_BLK_S_OK;
}

static void charge(struct block_limit *limit, uint64_t amount, uint64_t now)
{
	if (limit->rate)
		limit->paid_at_ns =
			MAX(limit->paid_at_ns, now) + amount * NS_PER_SECOND / limit->rate;
}

static bool admit(struct block *block, uint64_t bytes)
{
	struct block_limits *limits = block->limits;

	if (!limits->requests.rate && !limits->bytes.rate)
		return true;

	uint64_t now = block->device.host->now_ns();
	uint64_t paid_at = MAX(limits->requests.paid_at_ns, limits->bytes.paid_at_ns);
	if (paid_at > now + BURST_NS) {
		block->held_until_ns = paid_at - BURST_NS;
		return false;
	}
	charge(&limits->requests, 1, now);
	charge(&limits->bytes, bytes, now);
	return true;
}

/* One operation for each file that the range touches. */
static void submit(const struct block *block, struct block_order order,
		   struct block_request *request)
{
	const struct block_disk *disk = &block->disk;
	struct iovec parts[VIRTQ_MAX_SIZE];
	/* A driver that cannot flush is promised that writes go straight through. */
	bool sync = disk->durable &&
		    !(block->device.state.features & VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH));
	struct block_op op = { .sync = sync, .request = request };

	while (block_order_next(disk, &order, &op, parts)) {
		request->unfinished_ops++;
		block->device.host->submit(&op);
	}
}

violation_t block_complete(struct block_request *request, int64_t result)
{
	struct block *block = request->block;

	if (result >= 0)
		request->missing -= MIN(request->missing, (uint64_t)result);
	else if (!(request->optional && result == -EOPNOTSUPP))
		request->result = VIRTIO_BLK_S_IOERR;
	if (--request->unfinished_ops > 0)
		return NULL;

	/* A regular file comes up short only if it has shrunk, or if the host's disk is full. */
	*request->status = request->missing ? VIRTIO_BLK_S_IOERR : request->result;
	request->block = NULL;
	return virtq_return(&block->device.state.queues[0], &block->device.host->memory,
			    request - block->requests,
			    *request->status == VIRTIO_BLK_S_OK ? request->written : 0);
}

static violation_t begin(struct block *block, const struct virtq_chain *chain)
{
	struct block_order order = { 0 };
	struct iovec status[VIRTQ_MAX_SIZE];

	if (chain->readable_bytes < sizeof(struct virtio_blk_outhdr) || chain->writable_bytes == 0)
		return "a disk request with no header or no room for a status";
	if (block->requests[chain->head].block)
		return "reusing a descriptor that a disk still holds";

	uint8_t result = parse(block, chain, &order);
	uint64_t transfer = result == VIRTIO_BLK_S_OK && order.parts ? order.length : 0;
	if (!admit(block, transfer))
		return NULL;

	virtq_take(&block->device.state.queues[0]);
	virtq_slice(chain->parts + chain->readable, chain->count - chain->readable,
		    chain->writable_bytes - 1, 1, status);
	/* The extra operation is this function's, so that the request outlasts it. */
	struct block_request *request = &block->requests[chain->head];
	*request = (struct block_request){
		.block = block,
		.status = status[0].iov_base,
		.missing = transfer,
		.written = 1 + (order.verb == BLOCK_READ ? transfer : 0),
		.unfinished_ops = 1,
		.result = result,
		.optional = order.verb == BLOCK_DISCARD,
	};
	if (result == VIRTIO_BLK_S_OK)
		submit(block, order, request);
	return block_complete(request, 0);
}

static violation_t serve(struct virtio *device)
{
	struct block *block = container_of(device, struct block, device);
	struct virtq_chain chain;

	block->held_until_ns = 0;
	for (unsigned i = 0; i < BLOCK_QUEUE_SIZE; i++) {
		violation_t violation =
			virtq_peek(&device->state.queues[0], &device->host->memory, 0, &chain);

		if (violation || chain.count == 0 || (violation = begin(block, &chain)) ||
		    block->held_until_ns)
			return violation;
	}
	device->unfinished = true;
	return NULL;
}

static void abandon(struct virtio *device, unsigned queue)
{
	if (queue == 0)
		device->host->drain();
}

void block_init(struct block *block, const struct block_disk *disk, struct block_limits *limits)
{
	static const struct virtio_type type = {
		VIRTIO_ID_BLOCK, { BLOCK_QUEUE_SIZE }, serve, abandon
	};

	block->disk = *disk;
	block->limits = limits;
	for (unsigned i = 0; i < disk->file_count; i++)
		block->size += disk->file_sizes[i];

	const struct virtio_blk_config config = {
		.capacity = block->size / BLOCK_SECTOR,
		.size_max = MAX_SEGMENT_BYTES,
		.seg_max = MAX_SEGMENTS,
		.max_discard_sectors = MAX_DISCARD / BLOCK_SECTOR,
		.max_discard_seg = 1,
		.discard_sector_alignment = GUEST_PAGE / BLOCK_SECTOR,
	};
	memcpy(block->device.config, &config, MIN(sizeof config, VIRTIO_CONFIG_SIZE));
	block->device.type = &type;
	block->device.features =
		VIRTIO_FEATURE(VIRTIO_BLK_F_SIZE_MAX) | VIRTIO_FEATURE(VIRTIO_BLK_F_SEG_MAX) |
		VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH) |
		VIRTIO_FEATURE(disk->writable ? VIRTIO_BLK_F_DISCARD : VIRTIO_BLK_F_RO);
}
