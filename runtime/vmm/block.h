/* A virtio block device (virtio 1.2, section 5.2) whose disk is some files, end to end. */
#pragma once

#include "runtime/vmm/virtio.h"

#define BLOCK_SECTOR 512
#define BLOCK_QUEUE_SIZE 256
#define NS_PER_SECOND UINT64_C(1000000000)

enum block_verb {
	BLOCK_READ,
	BLOCK_WRITE,
	BLOCK_FLUSH,
	BLOCK_DISCARD
};

/* Lies within one file. The array of parts lasts only for the call to `submit`. */
struct block_op {
	enum block_verb verb;
	unsigned file;
	uint64_t offset, length;
	const struct iovec *parts;
	unsigned part_count;
	bool sync; /* a write that must be durable when it completes */
	struct block_request *request;
};

/* Shared by a machine's disks. A rate is a second's worth, and zero is no limit. */
struct block_limit {
	uint64_t rate;
	uint64_t paid_at_ns; /* when what has been let through so far was due */
};

struct block_limits {
	struct block_limit requests, bytes;
};

struct block_disk {
	unsigned first_file, file_count;
	const uint64_t *file_sizes; /* of its own files, in whole sectors' bytes */
	bool writable, durable;
};

struct block_request {
	struct block *block; /* NULL while its head is the guest's */
	uint8_t *status;
	uint64_t missing; /* bytes not yet read or written */
	uint32_t written;
	uint16_t unfinished_ops;
	uint8_t result;
	bool optional; /* the host's filesystem need not support it */
};

struct block {
	struct virtio device;
	struct block_disk disk;
	uint64_t size;
	struct block_limits *limits;
	uint64_t held_until_ns; /* if not zero, the next request waits for the limits */
	struct block_request requests[BLOCK_QUEUE_SIZE];
};

/* `block` is zeroed. */
void block_init(struct block *block, const struct block_disk *disk, struct block_limits *limits);
/* Takes a count of bytes or a negative errno. The guest hears at the next virtio_announce. */
violation_t block_complete(struct block_request *request, int64_t result);
