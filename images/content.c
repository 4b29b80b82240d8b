#include "images/content.h"

uint64_t content_stored(const struct content *content)
{
	uint64_t padded = roundup(content->size, IMAGE_BLOCK_SIZE), stored = padded;

	for (uint64_t i = 0; content->chunks && i < content_chunk_count(content->size); i++)
		if (content->chunks[i] == CONTENT_HOLE)
			stored -= MIN(CONTENT_CHUNK, padded - i * CONTENT_CHUNK);
	return stored;
}

int content_read(const struct content *content, int layer, uint64_t offset, void *data, size_t size)
{
	for (char *out = data; size > 0;) {
		uint64_t chunk = offset / CONTENT_CHUNK, within = offset % CONTENT_CHUNK;
		uint64_t block = content->chunks ? content->chunks[chunk]
						 : content->block + (chunk << CONTENT_CHUNK_BITS);
		ssize_t count = MIN(size, CONTENT_CHUNK - within);

		if (block == CONTENT_HOLE)
			memset(out, 0, count);
		else
			count = TEMP_FAILURE_RETRY(
				pread(layer, out, count, block * IMAGE_BLOCK_SIZE + within));
		if (count == 0)
			errno = EIO;
		if (count <= 0)
			return -errno;
		out += count;
		offset += count;
		size -= count;
	}
	return 0;
}
