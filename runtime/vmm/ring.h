/*
 * The disks' io_uring. The system call filter cannot see into a ring, so the ring is restricted
 * itself: four operations, on registered files only. Calls need the devices' lock.
 */
#pragma once

#include "runtime/vmm/block.h"

/* An operation's `file` is an index into these. Returns a descriptor to poll for completions. */
int ring_open(const int *fds, unsigned count);

void ring_submit(const struct block_op *op);
/* Hands the kernel what was submitted, and completes what it has finished. */
void ring_advance(void);
void ring_drain(void);
bool ring_has_unsent(void);
