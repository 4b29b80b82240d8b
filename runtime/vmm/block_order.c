#include "runtime/vmm/block_order.h"

bool block_order_next(const struct block_disk *disk, struct block_order *order, struct block_op *op,
		      struct iovec *room)
{
	if (order->verb != BLOCK_READ && order->verb != BLOCK_FLUSH && !disk->writable)
		return false;
	/*@ loop invariant order->file >= 0 && order->offset >= 0;
	    loop assigns order->offset, order->file;
	    loop variant disk->file_count - order->file; */
	while (order->file < disk->file_count && order->offset >= disk->file_sizes[order->file])
		order->offset -= disk->file_sizes[order->file++];
	if (order->file >= disk->file_count || order->length == 0)
		return false;

	uint64_t left = disk->file_sizes[order->file] - order->offset;
	uint64_t step = order->length < left ? order->length : left;

	op->part_count = virtq_slice(order->parts, order->part_count, order->start, step, room);
	op->parts = room;
	op->verb = order->verb;
	op->file = disk->first_file + order->file;
	op->offset = order->offset;
	op->length = step;

	order->offset += step;
	order->start += step;
	order->length -= step;
	return true;
}
