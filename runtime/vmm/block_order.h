/* Cuts what a guest asks of a disk into operations on its files. It trusts no part of the order. */
#pragma once

#include "runtime/vmm/block.h"

/* What a chain asks for. Its data is `length` bytes of `parts`, from `start` on. */
struct block_order {
	enum block_verb verb;
	uint64_t offset, length, start;
	const struct iovec *parts;
	unsigned part_count;
	unsigned file; /* of the disk's own, from whose start `offset` counts */
};

/*
 * Takes the next operation off the order, and puts its parts in `room`. False if there is no more.
 * Every operation that the monitor gives to the host comes from here.
 */
/*@ requires \valid_read(disk->file_sizes + (0 .. disk->file_count - 1));
    requires disk->first_file + disk->file_count <= UINT32_MAX;
    requires order->part_count <= VIRTQ_MAX_SIZE &&
	virtq_reachable(order->parts, order->part_count);
    requires \valid_read(order->parts + (0 .. order->part_count - 1));
    requires \valid(room + (0 .. VIRTQ_MAX_SIZE - 1));
    requires \base_addr(room) != \base_addr(order->parts);
    assigns *order, *op, room[0 .. VIRTQ_MAX_SIZE - 1], virtq_starts[..];
    ensures writable: \result && op->verb != BLOCK_READ && op->verb != BLOCK_FLUSH ==>
	disk->writable;
    ensures own_file: \result ==> 0 <= op->file - disk->first_file < disk->file_count;
    ensures inside: \result ==> \let file = op->file - disk->first_file;
	op->offset + op->length <= \old(disk->file_sizes[file]);
    ensures no_longer: \result ==>
	op->parts == room && virtq_at_most(room, op->part_count, op->length);
    ensures advances: \result ==> order->length < \old(order->length); */
bool block_order_next(const struct block_disk *disk, struct block_order *order, struct block_op *op,
		      struct iovec *room);
