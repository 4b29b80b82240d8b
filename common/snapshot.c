#include "common/snapshot.h"

#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"

#define MAGIC "sbxdsnap"
#define STEP_PAGES 64
#define WRITE_SIZE (256 * KIB)

uint64_t snapshot_next_run(const uint8_t *bitmap, uint64_t total, uint64_t *first)
{
	static const uint64_t nothing;
	uint64_t at = *first, count = 0;

	while (at < total && !isset(bitmap, at))
		at += at % 64 == 0 && memcmp(bitmap + at / 8, &nothing, 8) == 0 ? 64 : 1;
	*first = MIN(at, total);
	while (at + count < total && isset(bitmap, at + count))
		count++;
	return count;
}

struct snapshot_name snapshot_name(struct snapshot_id id)
{
	struct snapshot_name name = { "" };

	if (id.words[0] | id.words[1])
		text_to_hex(&id, sizeof id, name.text);
	return name;
}

/* Writing */

static int flush(struct snapshot_writer *writer, struct error *err)
{
	struct buf *bytes = &writer->unwritten;

	if (lseek(writer->fd, (off_t)writer->unwritten_at, SEEK_SET) < 0 ||
	    file_write_all(writer->fd, bytes->data, bytes->length) < 0)
		return error_sys(err, "cannot write the snapshot");
	writer->unwritten_at += bytes->length;
	buf_drop(bytes, bytes->length);
	return 0;
}

static int put(struct snapshot_writer *writer, uint64_t offset, const void *data, size_t size,
	       struct error *err)
{
	if (offset != writer->unwritten_at + writer->unwritten.length ||
	    writer->unwritten.length >= WRITE_SIZE) {
		if (flush(writer, err) < 0)
			return -err->code;
		writer->unwritten_at = offset;
	}
	buf_add(&writer->unwritten, data, size);
	return 0;
}

static uint64_t pages_size(const struct snapshot_trailer *trailer)
{
	return trailer->flat ? trailer->shape.memory : trailer->page_count * SNAPSHOT_PAGE;
}

static void note_run(struct snapshot_writer *writer, struct snapshot_run run)
{
	struct snapshot_run *runs = (void *)writer->runs.data;
	struct snapshot_run *last = runs ? runs + writer->trailer.run_count - 1 : NULL;

	if (last && last->first + last->count == run.first && last->zeros == run.zeros) {
		last->count += run.count;
		return;
	}
	buf_add(&writer->runs, &run, sizeof run);
	writer->trailer.run_count++;
}

void snapshot_add_zeros(struct snapshot_writer *writer, uint64_t first, uint64_t count)
{
	if (count > 0 && !snapshot_is_root(&writer->trailer))
		note_run(writer, (struct snapshot_run){ first, count, true });
}

int snapshot_add_pages(void *context, uint64_t first, uint64_t count, const void *pages,
		       struct error *err)
{
	static const char zeros[SNAPSHOT_PAGE];
	struct snapshot_writer *writer = context;
	struct snapshot_trailer *trailer = &writer->trailer;

	for (uint64_t i = 0; i < count; i++) {
		const char *page = (const char *)pages + i * SNAPSHOT_PAGE;
		uint64_t place = trailer->flat ? first + i : trailer->page_count;

		if (memcmp(page, zeros, sizeof zeros) == 0) {
			snapshot_add_zeros(writer, first + i, 1);
			continue;
		}
		if (put(writer, place * SNAPSHOT_PAGE, page, SNAPSHOT_PAGE, err) < 0)
			return -err->code;
		note_run(writer, (struct snapshot_run){ first + i, 1 });
		trailer->page_count++;
	}
	return 0;
}

int snapshot_finish(struct snapshot_writer *writer, const struct buf *state, struct error *err)
{
	struct snapshot_trailer *trailer = &writer->trailer;

	trailer->state_size = state->length;
	trailer->version = SNAPSHOT_VERSION;
	memcpy(trailer->magic, MAGIC, sizeof trailer->magic);
	if (put(writer, pages_size(trailer), writer->runs.data, writer->runs.length, err) < 0)
		return -err->code;
	buf_add(&writer->unwritten, state->data, state->length);
	buf_add(&writer->unwritten, trailer, sizeof *trailer);
	return flush(writer, err);
}

void snapshot_free_writer(struct snapshot_writer *writer)
{
	buf_free(&writer->runs);
	buf_free(&writer->unwritten);
}

/* Reading */

static int damaged(struct error *err)
{
	return error_set(err, EBADMSG, "the snapshot is damaged");
}

static int get(int fd, uint64_t offset, void *data, size_t size, struct error *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));

		if (count <= 0)
			return count < 0 ? error_sys(err, "cannot read the snapshot")
					 : damaged(err);
		done += count;
	}
	return 0;
}

static uint64_t state_offset(const struct snapshot_trailer *trailer)
{
	return pages_size(trailer) + trailer->run_count * sizeof(struct snapshot_run);
}

int snapshot_read_trailer(int fd, struct snapshot_trailer *trailer, struct error *err)
{
	const struct snapshot_shape *shape = &trailer->shape;
	struct stat status;

	if (fstat(fd, &status) < 0)
		return error_sys(err, "cannot read the snapshot");

	uint64_t size = status.st_size;
	if (size >= sizeof *trailer &&
	    get(fd, size - sizeof *trailer, trailer, sizeof *trailer, err))
		return -err->code;
	if (size < sizeof *trailer || memcmp(trailer->magic, MAGIC, sizeof trailer->magic) != 0)
		return error_set(err, EBADMSG, "the file is not a snapshot, or is cut short");
	if (trailer->version != SNAPSHOT_VERSION)
		return error_set(err, EPROTONOSUPPORT,
				 "the snapshot has version %u, and this release reads version %d",
				 trailer->version, SNAPSHOT_VERSION);
	/* In this order, no sum can overflow. */
	if (shape->memory > SNAPSHOT_MAX_MEMORY || shape->memory % SNAPSHOT_PAGE != 0 ||
	    shape->backend[sizeof shape->backend - 1] != '\0' ||
	    trailer->page_count > shape->memory / SNAPSHOT_PAGE ||
	    trailer->run_count > shape->memory / SNAPSHOT_PAGE ||
	    trailer->state_size > SNAPSHOT_MAX_STATE ||
	    (trailer->flat && !snapshot_is_root(trailer)) ||
	    size != state_offset(trailer) + trailer->state_size + sizeof *trailer)
		return damaged(err);
	return 0;
}

int snapshot_open_chain(const int *fds, size_t count, struct snapshot_chain *chain,
			struct error *err)
{
	*chain = (struct snapshot_chain){ fds, count, xcalloc(count, sizeof *chain->trailers) };
	if (count == 0)
		return error_set(err, EINVAL, "no snapshot was given");
	for (size_t i = 0; i < count; i++) {
		struct snapshot_trailer *trailer = &chain->trailers[i];

		if (snapshot_read_trailer(fds[i], trailer, err) < 0)
			return -err->code;
		if (i > 0 &&
		    (memcmp(&trailer->parent, &trailer[-1].id, sizeof trailer->id) != 0 ||
		     memcmp(&trailer->shape, &trailer[-1].shape, sizeof trailer->shape) != 0))
			return error_set(err, EBADMSG,
					 "snapshot %zu of %zu does not follow the one before it",
					 i + 1, count);
	}

	const struct snapshot_trailer *newest = &chain->trailers[count - 1];
	if (get(fds[count - 1], state_offset(newest),
		buf_reserve(&chain->state, newest->state_size), newest->state_size, err) < 0)
		return -err->code;
	buf_commit(&chain->state, newest->state_size);
	return 0;
}

void snapshot_close_chain(struct snapshot_chain *chain)
{
	free(take(chain->trailers));
	buf_free(&chain->state);
}

/* Adds the pieces of one file that no newer file has. */
static int add_pieces(const struct snapshot_chain *chain, size_t file, uint8_t *taken,
		      struct buf *pieces, struct error *err)
{
	const struct snapshot_trailer *trailer = &chain->trailers[file];
	autofree struct snapshot_run *runs = xcalloc(trailer->run_count, sizeof *runs);
	uint64_t end = 0, stored = 0;

	if (get(chain->fds[file], pages_size(trailer), runs, trailer->run_count * sizeof *runs,
		err))
		return -err->code;
	for (const struct snapshot_run *run = runs; run < runs + trailer->run_count; run++) {
		struct snapshot_piece *last = NULL;

		if (run->first < end || (run->zeros && snapshot_is_root(trailer)))
			return damaged(err);
		end = (uint64_t)run->first + run->count;
		if (end > trailer->shape.memory / SNAPSHOT_PAGE)
			return damaged(err);
		for (uint32_t page = run->first; page < end; page++, stored += !run->zeros) {
			if (isset(taken, page)) {
				last = NULL;
			} else if (last) {
				last->count++;
			} else {
				last = (void *)buf_reserve(pieces, sizeof *last);
				*last = (struct snapshot_piece){ page, 1, file,
								 run->zeros      ? SNAPSHOT_NOWHERE
								 : trailer->flat ? page
										 : stored };
				buf_commit(pieces, sizeof *last);
			}
			setbit(taken, page);
		}
	}
	return stored == trailer->page_count ? 0 : damaged(err);
}

static int compare_pieces(const void *a, const void *b)
{
	return ((const struct snapshot_piece *)a)->first < ((const struct snapshot_piece *)b)->first
		       ? -1
		       : 1;
}

int snapshot_list_pieces(const struct snapshot_chain *chain, size_t oldest, uint8_t *taken,
			 struct buf *pieces, struct error *err)
{
	const size_t size = sizeof(struct snapshot_piece);

	for (size_t file = chain->count; file-- > oldest;)
		if (add_pieces(chain, file, taken, pieces, err) < 0)
			return -err->code;
	if (pieces->length > 0)
		qsort(pieces->data, pieces->length / size, size, compare_pieces);
	return 0;
}

int snapshot_read_piece(const struct snapshot_chain *chain, const struct snapshot_piece *piece,
			snapshot_sink *sink, void *context, struct error *err)
{
	autofree void *pages = xreallocarray(NULL, MIN(piece->count, STEP_PAGES), SNAPSHOT_PAGE);

	for (uint64_t done = 0, count; (count = MIN(piece->count - done, STEP_PAGES));
	     done += count) {
		if (piece->place == SNAPSHOT_NOWHERE)
			memset(pages, 0, count * SNAPSHOT_PAGE);
		else if (get(chain->fds[piece->file], (piece->place + done) * SNAPSHOT_PAGE, pages,
			     count * SNAPSHOT_PAGE, err) < 0)
			return -err->code;
		if (sink(context, piece->first + done, count, pages, err) < 0)
			return -err->code;
	}
	return 0;
}

int snapshot_read_pages(const struct snapshot_chain *chain, size_t oldest, snapshot_sink *sink,
			void *context, struct error *err)
{
	autofree uint8_t *taken = snapshot_new_bitmap(chain->trailers);
	autobuf struct buf list = { 0 };

	if (snapshot_list_pieces(chain, oldest, taken, &list, err) < 0)
		return -err->code;
	for (size_t at = 0; at < list.length; at += sizeof(struct snapshot_piece))
		if (snapshot_read_piece(chain, (void *)(list.data + at), sink, context, err) < 0)
			return -err->code;
	return 0;
}

int snapshot_merge(const int *fds, size_t count, bool flat, int out, struct error *err)
{
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };
	CLEANUP(snapshot_free_writer) struct snapshot_writer writer = { out };

	if (snapshot_open_chain(fds, count, &chain, err) < 0)
		return -err->code;
	if (flat && !snapshot_is_root(chain.trailers))
		return error_set(err, EBADMSG, "the first snapshot's parent is missing");
	writer.trailer =
		(struct snapshot_trailer){ chain.trailers->shape, chain.trailers[count - 1].id,
					   chain.trailers->parent, .flat = flat };
	if (snapshot_read_pages(&chain, 0, snapshot_add_pages, &writer, err) < 0)
		return -err->code;
	return snapshot_finish(&writer, &chain.state, err);
}
