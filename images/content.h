/*
 * Where a file's bytes lie in a layer. A layer is nothing but the contents of files, each starting
 * on a block. In a file of at least one chunk, the chunks that hold only zeros are left out.
 */
#pragma once

#include "images/store.h"

#define CONTENT_CHUNK_BITS 8 /* in blocks */
#define CONTENT_CHUNK ((uint64_t)IMAGE_BLOCK_SIZE << CONTENT_CHUNK_BITS)
#define CONTENT_HOLE UINT32_MAX

struct content {
	uint64_t size;
	const uint32_t *chunks; /* each one's block or CONTENT_HOLE; NULL if there is no hole */
	uint32_t block;         /* the first */
	uint32_t layer;
};

static inline uint64_t content_chunk_count(uint64_t size)
{
	return howmany(size, CONTENT_CHUNK);
}

/* How many bytes of its layer it takes. */
uint64_t content_stored(const struct content *content);
/* Reads exactly `size` bytes, which lie within the file. Leaves errno set if it fails. */
int content_read(const struct content *content, int layer, uint64_t offset, void *data,
		 size_t size);
