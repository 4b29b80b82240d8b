/*
 * A restore has the VMM map parts of its snapshots over the guest's memory, copy-on-write, so that
 * they cost nothing until they are used, and forks share them. That is over before a guest runs.
 * qemu-preload.so has this code too, so it uses nothing but libc.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * A batch is a byte that carries a file's descriptor, and then some of these, of which the last is
 * empty. The answer is a byte: zero, or an errno.
 */
struct mapper_extent {
	uint64_t address, offset, length;
};

/* Serves one batch. False if the socket has ended, or the batch is malformed. */
bool mapper_serve(int socket);
