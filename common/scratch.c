#include "common/scratch.h"

#include <stdio.h>

#include "common/file.h"
#include "common/handover.h"

#define PATCH FILE_SCRATCH ".patch"
/* Small enough that the disk is busy with one part while the next is copied. */
#define COPY_STEP (8 * MIB)

static int write_blocks(void *disk, uint64_t first, uint64_t count, const void *blocks,
			struct error *err)
{
	if (lseek(*(int *)disk, (off_t)(first * SNAPSHOT_PAGE), SEEK_SET) < 0 ||
	    file_write_all(*(int *)disk, blocks, count * SNAPSHOT_PAGE) < 0)
		return error_sys(err, "cannot write the scratch disk");
	return 0;
}

static bool copy_in_kernel(int source, const struct snapshot_piece *piece, int disk)
{
	off_t from = (off_t)piece->place * SNAPSHOT_PAGE, to = (off_t)piece->first * SNAPSHOT_PAGE;
	const off_t length = (off_t)piece->count * SNAPSHOT_PAGE, end = to + length;

	if (piece->place == SNAPSHOT_NOWHERE)
		return fallocate(disk, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, to, length) == 0;
	while (to < end) {
		ssize_t count = copy_file_range(source, &from, disk, &to,
						MIN((uint64_t)(end - to), COPY_STEP), 0);

		if (count <= 0)
			return false;
		if ((uint64_t)count >= COPY_STEP / 8)
			sync_file_range(disk, to - count, count, SYNC_FILE_RANGE_WRITE);
	}
	return true;
}

int scratch_write(const struct snapshot_chain *chain, int disk, struct error *err)
{
	autofree uint8_t *taken = snapshot_new_bitmap(chain->trailers);
	autobuf struct buf list = { 0 };

	if (snapshot_list_pieces(chain, 0, taken, &list, err) < 0)
		return -err->code;
	for (size_t at = 0; at < list.length; at += sizeof(struct snapshot_piece)) {
		const struct snapshot_piece *piece = (const void *)(list.data + at);

		if (!copy_in_kernel(chain->fds[piece->file], piece, disk) &&
		    snapshot_read_piece(chain, piece, write_blocks, &disk, err) < 0)
			return -err->code;
	}
	return fdatasync(disk) < 0 ? error_sys(err, "cannot write the scratch disk") : 0;
}

/* What differs before `end`, and is in none of the chain's files, is zeros. */
static void add_zeros(struct snapshot_writer *writer, const uint8_t *differing, uint64_t first,
		      uint64_t end)
{
	for (uint64_t count; (count = snapshot_next_run(differing, end, &first)); first += count)
		snapshot_add_zeros(writer, first, count);
}

int scratch_draft_patch(int folder, const struct snapshot_chain *chain, const uint8_t *differing,
			struct error *err)
{
	const struct snapshot_trailer *newest = &chain->trailers[chain->count - 1];
	const uint64_t total = newest->shape.memory / SNAPSHOT_PAGE;
	autoclose int draft = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	/* Any parent will do: without one, zeros would be left out. */
	CLEANUP(snapshot_free_writer)
	struct snapshot_writer writer = { draft, { newest->shape, newest->id, newest->id } };
	autofree uint8_t *taken = snapshot_new_bitmap(newest);
	autobuf struct buf list = { 0 };
	uint64_t done = 0;

	if (draft < 0)
		return error_sys(err, "cannot create a patch for the scratch disk");
	for (uint64_t i = 0; i < howmany(total, 8); i++)
		taken[i] = ~differing[i];
	if (snapshot_list_pieces(chain, 0, taken, &list, err) < 0)
		return -err->code;
	for (size_t at = 0; at < list.length; at += sizeof(struct snapshot_piece)) {
		const struct snapshot_piece *piece = (const void *)(list.data + at);

		if (piece->place == SNAPSHOT_NOWHERE)
			continue;
		add_zeros(&writer, differing, done, piece->first);
		if (snapshot_read_piece(chain, piece, snapshot_add_pages, &writer, err) < 0)
			return -err->code;
		done = piece->first + piece->count;
	}
	add_zeros(&writer, differing, done, total);
	if (snapshot_finish(&writer, &(struct buf){ 0 }, err) < 0)
		return -err->code;
	return fdatasync(draft) < 0 ? error_sys(err, "cannot write a patch for the scratch disk")
				    : take_fd(&draft);
}

int scratch_commit_patch(int folder, int draft, struct error *err)
{
	autofree char *source = xasprintf("/proc/self/fd/%d", draft);

	if (linkat(AT_FDCWD, source, folder, PATCH, AT_SYMLINK_FOLLOW) < 0)
		return error_sys(err, "cannot keep a patch for the scratch disk");
	return 0;
}

int scratch_finish_patch(int folder, int disk, struct error *err)
{
	autoclose int patch = openat(folder, PATCH, O_RDONLY | O_CLOEXEC);
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };

	if (patch < 0 && errno == ENOENT)
		return 0;
	/* Its name must last before the disk is touched, and be gone before a guest writes. */
	if (patch < 0 || fsync(folder) < 0)
		return error_sys(err, "cannot open " PATCH);
	if (snapshot_open_chain(&patch, 1, &chain, err) < 0 ||
	    scratch_write(&chain, disk, err) < 0) {
		error_wrap(err, "cannot finish rolling the disk back");
		return error_hint(err, "make room and start the sandbox, or roll it back again");
	}
	if (unlinkat(folder, PATCH, 0) < 0 || fsync(folder) < 0)
		return error_sys(err, "cannot remove " PATCH);
	return 0;
}

int scratch_replace(int folder, const char *name, struct error *err)
{
	/* A patch must never meet another disk, nor its own be left without it. */
	if (faccessat(folder, PATCH, F_OK, 0) == 0 &&
	    ((unlinkat(folder, FILE_SCRATCH, 0) < 0 && errno != ENOENT) || fsync(folder) < 0 ||
	     unlinkat(folder, PATCH, 0) < 0 || fsync(folder) < 0))
		return error_sys(err, "cannot remove the scratch disk");
	if (renameat(folder, name, folder, FILE_SCRATCH) < 0)
		return error_sys(err, "cannot replace the scratch disk");
	/* Too late to refuse: the old disk has gone. */
	fsync(folder);
	return 0;
}
