/* Puts a chain's pages into a new VMM. It maps the long runs, and we write in the rest. */
#include "runtime/backend/machine.h"
#include "runtime/vmm/mapper.h"

/* Below this, a copy costs less than a mapping and its faults. */
#define LEAST_MAPPED_PAGES 32
/* Each makes up to two mappings, and by default a process may have 65530. */
#define MOST_EXTENTS 8192

struct pieces {
	const struct snapshot_piece *first, *end;
	uint64_t least; /* pages in one that is mapped */
};

static bool is_mapped(const struct pieces *pieces, const struct snapshot_piece *piece)
{
	return piece->count >= pieces->least && piece->place != SNAPSHOT_NOWHERE;
}

static size_t count_mapped(const struct pieces *pieces)
{
	size_t count = 0;

	for (const struct snapshot_piece *piece = pieces->first; piece < pieces->end; piece++)
		count += is_mapped(pieces, piece);
	return count;
}

static int map_file(const struct machine_steps *steps, struct machine *machine, int fd,
		    struct buf *extents, struct error *err)
{
	autoclose int file = machine_reopen_to_read(fd, err);
	int socket = file < 0 ? file : steps->reach_mapper(machine, err);
	uint8_t failure;

	buf_add(extents, &(struct mapper_extent){ 0 }, sizeof(struct mapper_extent));
	if (socket < 0 || machine_send_fd(socket, '\0', file, err) < 0 ||
	    machine_send_to(machine, socket, extents->data, extents->length, err) < 0 ||
	    machine_receive_from(machine, socket, &failure, 1, err) < 0)
		return -err->code;
	errno = failure;
	return failure ? error_sys(err, "the VMM cannot map a snapshot") : 0;
}

static int map_pieces(const struct machine_steps *steps, const struct snapshot_chain *chain,
		      const struct pieces *pieces, struct machine *machine, struct error *err)
{
	autofree struct buf *by_file = xcalloc(chain->count, sizeof *by_file);
	int result = 0;

	for (const struct snapshot_piece *piece = pieces->first; piece < pieces->end; piece++) {
		const struct mapper_extent extent = {
			machine->own->pages.address + (uint64_t)piece->first * SNAPSHOT_PAGE,
			(uint64_t)piece->place * SNAPSHOT_PAGE,
			(uint64_t)piece->count * SNAPSHOT_PAGE,
		};

		if (is_mapped(pieces, piece))
			buf_add(&by_file[piece->file], &extent, sizeof extent);
	}
	for (size_t file = 0; file < chain->count; file++) {
		if (result == 0 && by_file[file].length > 0)
			result = map_file(steps, machine, chain->fds[file], &by_file[file], err);
		buf_free(&by_file[file]);
	}
	return result;
}

int machine_load_memory(const struct machine_steps *steps, const struct snapshot_chain *chain,
			struct machine *machine, struct error *err)
{
	struct pages *pages = &machine->own->pages;
	autofree uint8_t *taken = xcalloc(1, pages->count / 8);
	autobuf struct buf list = { 0 };

	if (snapshot_list_pieces(chain, chain->trailers->flat, taken, &list, err) < 0)
		return -err->code;

	const struct snapshot_piece *first = (const void *)list.data;
	struct pieces pieces = { first, first + list.length / sizeof *first,
				 machine->own->can_map ? LEAST_MAPPED_PAGES : UINT64_MAX };
	while (count_mapped(&pieces) > MOST_EXTENTS)
		pieces.least *= 2;
	if (map_pieces(steps, chain, &pieces, machine, err) < 0)
		return -err->code;

	/* Not before: a new mapping would not be watched. */
	pages_follow(pages, machine->pidfd, steps->watch_fd);
	for (const struct snapshot_piece *piece = pieces.first; piece < pieces.end; piece++)
		if (!is_mapped(&pieces, piece) &&
		    snapshot_read_piece(chain, piece, pages_load, pages, err) < 0)
			return -err->code;
	return pages_finish_loading(pages, err);
}
