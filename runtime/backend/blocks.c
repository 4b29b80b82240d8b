#include "runtime/backend/blocks.h"

#include <sys/stat.h>

#define STEP_BLOCKS 64

int blocks_measure(struct blocks *blocks, int disk, struct error *err)
{
	struct stat status;

	if (fstat(disk, &status) < 0)
		return error_sys(err, "cannot measure the scratch disk");

	uint64_t size = status.st_size;
	if (size == 0 || size % SNAPSHOT_PAGE != 0 || size > SNAPSHOT_MAX_MEMORY ||
	    (blocks->changed && size != blocks->count * SNAPSHOT_PAGE))
		return error_set(err, EINVAL, "a scratch disk of %llu bytes cannot be saved",
				 (unsigned long long)size);
	blocks->count = size / SNAPSHOT_PAGE;
	if (!blocks->changed)
		blocks->changed = xcalloc(1, blocks_bitmap_size(blocks));
	return 0;
}

void blocks_free(struct blocks *blocks)
{
	free(take(blocks->changed));
}

void blocks_mark(struct blocks *blocks, uint64_t offset, uint64_t length)
{
	uint64_t end = MIN(howmany(offset + length, SNAPSHOT_PAGE), blocks->count);

	for (uint64_t block = offset / SNAPSHOT_PAGE; block < end; block++)
		setbit(blocks->changed, block);
}

/* Holes are not read: a guest can discard a whole disk at little cost to itself. */
static int save_range(int disk, uint64_t first, uint64_t end, void *bytes,
		      struct snapshot_writer *writer, struct error *err)
{
	while (first < end) {
		off_t data = lseek(disk, (off_t)(first * SNAPSHOT_PAGE), SEEK_DATA);

		if (data < 0 && errno != ENXIO)
			return error_sys(err, "cannot read the scratch disk");

		uint64_t next = data < 0 ? end : MIN((uint64_t)data / SNAPSHOT_PAGE, end);
		uint64_t count = MIN(end - next, STEP_BLOCKS), size = count * SNAPSHOT_PAGE;
		snapshot_add_zeros(writer, first, next - first);
		errno = EIO;
		if (pread(disk, bytes, size, (off_t)(next * SNAPSHOT_PAGE)) != (ssize_t)size)
			return error_sys(err, "cannot read the scratch disk");
		if (snapshot_add_pages(writer, next, count, bytes, err) < 0)
			return -err->code;
		first = next + count;
	}
	return 0;
}

int blocks_save(struct blocks *blocks, int disk, struct snapshot_id id, struct snapshot_id parent,
		int out, struct error *err)
{
	autofree void *bytes = xreallocarray(NULL, STEP_BLOCKS, SNAPSHOT_PAGE);
	CLEANUP(snapshot_free_writer)
	struct snapshot_writer writer = { out, { { "disk", blocks->count * SNAPSHOT_PAGE }, id } };

	if (snapshot_is_same(blocks->base, parent))
		writer.trailer.parent = parent;
	for (uint64_t first = 0, count = blocks->count; first < blocks->count; first += count) {
		if (!snapshot_is_root(&writer.trailer))
			count = snapshot_next_run(blocks->changed, blocks->count, &first);
		if (save_range(disk, first, first + count, bytes, &writer, err) < 0)
			return -err->code;
	}
	if (snapshot_finish(&writer, &(struct buf){ 0 }, err) < 0)
		return -err->code;
	blocks->saved = id;
	return 0;
}

void blocks_commit(struct blocks *blocks, struct snapshot_id id)
{
	if (!snapshot_is_same(blocks->saved, id))
		return;
	blocks->base = id;
	/* A large disk's bitmap is mostly pages that were never touched. */
	free(blocks->changed);
	blocks->changed = xcalloc(1, blocks_bitmap_size(blocks));
}
