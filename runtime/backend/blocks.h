/*
 * The scratch disk's part of a snapshot. The VMM says which blocks it wrote, and we read them from
 * the file, so one that lies spoils only its own snapshot. Private to runtime/backend.
 */
#pragma once

#include "common/snapshot.h"

struct blocks {
	uint64_t count;
	/* A bit for each, in whole words. With the VMM's log, it has every write since `base`. */
	uint8_t *changed;
	struct snapshot_id base; /* zero if there is no such snapshot */
	struct snapshot_id saved;
};

static inline size_t blocks_bitmap_size(const struct blocks *blocks)
{
	return roundup(blocks->count, 64) / 8;
}

/* Learns the disk's size, the first time. */
int blocks_measure(struct blocks *blocks, int disk, struct error *err);
void blocks_free(struct blocks *blocks);

/* The range is in bytes, and may reach past the end. */
void blocks_mark(struct blocks *blocks, uint64_t offset, uint64_t length);
/* `parent` is the memory's. It is the file's too, if it is `base`. */
int blocks_save(struct blocks *blocks, int disk, struct snapshot_id id, struct snapshot_id parent,
		int out, struct error *err);
void blocks_commit(struct blocks *blocks, struct snapshot_id id);
