/*
 * The file that a snapshot is. It holds the VMM's state, and the pages that differ from its
 * parent's, or from zeros if it has none. A chain is a list of these, oldest first, each the parent
 * of the next.
 *
 * A flat one has every page at its own offset, with holes for zeros, so that any number of guests
 * can map it copy-on-write. It has no parent. A restore lays the pages of the others over it.
 *
 * A reader checks a file's structure, and not its contents: callers hash what they store.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define SNAPSHOT_VERSION 1
#define SNAPSHOT_PAGE 4096
#define SNAPSHOT_MAX_STATE (16 * MIB)
#define SNAPSHOT_MAX_MEMORY (4096 * GIB)

struct snapshot_id {
	uint64_t words[2]; /* random; zero for none */
};

/* An id in hexadecimal; empty for none. */
struct snapshot_name {
	char text[2 * sizeof(struct snapshot_id) + 1];
};

struct snapshot_name snapshot_name(struct snapshot_id id);

/* What can be restored only as it was saved. */
struct snapshot_shape {
	char backend[16];
	uint64_t memory;
	uint32_t vcpus, emulated;
};

/* The file is its pages, its runs, its state and then this: QEMU maps a file only from the start.
 */
struct snapshot_trailer {
	struct snapshot_shape shape;
	struct snapshot_id id, parent;
	uint64_t page_count, run_count, state_size;
	uint32_t flat, version;
	char magic[8];
};

struct snapshot_run {
	uint32_t first, count : 31; /* pages, in rising order */
	uint32_t zeros : 1;         /* they have become zeros, and take no room in the file */
};

static inline bool snapshot_is_none(struct snapshot_id id)
{
	return !(id.words[0] | id.words[1]);
}

static inline bool snapshot_is_same(struct snapshot_id a, struct snapshot_id b)
{
	return a.words[0] == b.words[0] && a.words[1] == b.words[1];
}

static inline bool snapshot_is_root(const struct snapshot_trailer *trailer)
{
	return snapshot_is_none(trailer->parent);
}

/* A bit for each page, in whole words, and none set. */
static inline uint8_t *snapshot_new_bitmap(const struct snapshot_trailer *trailer)
{
	return xcalloc(trailer->shape.memory / SNAPSHOT_PAGE / 64 + 1, sizeof(uint64_t));
}

/*
 * In a bitmap of `total` pages, which fills whole words: moves `first` to the next bit that is set,
 * or else to the end, and gives the number that are set from there on.
 */
uint64_t snapshot_next_run(const uint8_t *bitmap, uint64_t total, uint64_t *first);

typedef int snapshot_sink(void *context, uint64_t first, uint64_t count, const void *pages,
			  struct error *err);

/* Writing. Fill in the shape, the ids and `flat`, add pages in rising order, and finish. */
struct snapshot_writer {
	int fd; /* an empty file */
	struct snapshot_trailer trailer;
	struct buf runs, unwritten;
	uint64_t unwritten_at;
};

/* Its context is a struct snapshot_writer. */
snapshot_sink snapshot_add_pages;
void snapshot_add_zeros(struct snapshot_writer *writer, uint64_t first, uint64_t count);
int snapshot_finish(struct snapshot_writer *writer, const struct buf *state, struct error *err);
void snapshot_free_writer(struct snapshot_writer *writer);

/* Reading */
struct snapshot_chain {
	const int *fds;
	size_t count;
	struct snapshot_trailer *trailers;
	struct buf state; /* the newest's */
};

int snapshot_read_trailer(int fd, struct snapshot_trailer *trailer, struct error *err);
/* -EBADMSG for a damaged file or a broken chain. The caller closes it either way. */
int snapshot_open_chain(const int *fds, size_t count, struct snapshot_chain *chain,
			struct error *err);
void snapshot_close_chain(struct snapshot_chain *chain);

/* Some pages, and where their newest copy is. */
struct snapshot_piece {
	uint32_t first, count, file;
	uint32_t place; /* in pages */
};

#define SNAPSHOT_NOWHERE UINT32_MAX /* the place of zeros */

/*
 * Adds the pieces of the files from `oldest` on, in rising order. `taken` has a bit for each page.
 * Those that are set are left out, and those that are found are set.
 */
int snapshot_list_pieces(const struct snapshot_chain *chain, size_t oldest, uint8_t *taken,
			 struct buf *pieces, struct error *err);
int snapshot_read_piece(const struct snapshot_chain *chain, const struct snapshot_piece *piece,
			snapshot_sink *sink, void *context, struct error *err);
/* Gives the newest copy of each page in the files from `oldest` on, in rising order. */
int snapshot_read_pages(const struct snapshot_chain *chain, size_t oldest, snapshot_sink *sink,
			void *context, struct error *err);

/* Writes one file that stands for a whole chain, with the id of its newest. */
int snapshot_merge(const int *fds, size_t count, bool flat, int out, struct error *err);
