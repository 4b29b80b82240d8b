#include "daemon/sandbox/blank.h"

#include <pthread.h>

#include "common/file.h"

#define KEPT 4
#define MAX_BYTES (256 * KIB)
/* Blocks. On a filesystem that does not tell where the holes are, there would be millions. */
#define MAX_SEEN 1024

struct block {
	off_t offset;
	char bytes[4096];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct blank {
	uint64_t size;
	bool journal;
	struct buf blocks; /* those that are not all zeros */
} blanks[KEPT];

static const struct blank *find(uint64_t size, bool journal)
{
	for (const struct blank *blank = blanks; blank < blanks + KEPT; blank++)
		if (blank->blocks.length > 0 && blank->size == size && blank->journal == journal)
			return blank;
	return NULL;
}

int blank_write(int fd, uint64_t size, bool journal)
{
	autobuf struct buf copy = { 0 };

	pthread_mutex_lock(&lock);
	const struct blank *blank = find(size, journal);
	if (blank)
		buf_add(&copy, blank->blocks.data, blank->blocks.length);
	pthread_mutex_unlock(&lock);

	const struct block *blocks = (const void *)copy.data;
	for (size_t i = 0; i < copy.length / sizeof *blocks; i++)
		if (lseek(fd, blocks[i].offset, SEEK_SET) < 0 ||
		    file_write_all(fd, blocks[i].bytes, sizeof blocks[i].bytes) < 0)
			return -1;
	return copy.length > 0;
}

static bool read_blocks(int fd, struct buf *blocks)
{
	static const struct block zeros;
	struct block block = { 0 };
	size_t seen = 0;

	for (; (block.offset = lseek(fd, block.offset, SEEK_DATA)) >= 0;
	     block.offset += sizeof block.bytes) {
		block.offset -= block.offset % (off_t)sizeof block.bytes;
		if (blocks->length > MAX_BYTES || ++seen > MAX_SEEN ||
		    pread(fd, block.bytes, sizeof block.bytes, block.offset) != sizeof block.bytes)
			return false;
		if (memcmp(block.bytes, zeros.bytes, sizeof block.bytes) != 0)
			buf_add(blocks, &block, sizeof block);
	}
	return errno == ENXIO;
}

void blank_remember(int fd, uint64_t size, bool journal)
{
	static size_t next;
	autobuf struct buf blocks = { 0 };

	if (!read_blocks(fd, &blocks))
		return;
	pthread_mutex_lock(&lock);
	if (!find(size, journal)) {
		struct blank *oldest = &blanks[next++ % KEPT];
		const struct buf unwanted = oldest->blocks;

		*oldest = (struct blank){ size, journal, blocks };
		blocks = unwanted;
	}
	pthread_mutex_unlock(&lock);
}
