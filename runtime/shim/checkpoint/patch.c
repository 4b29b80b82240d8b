#include "runtime/shim/checkpoint/patch.h"

#include "common/scratch.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

int patch_open_files(json_object *names, struct buf *fds, struct error *err)
{
	JSON_FOREACH(name, names) {
		const char *path = json_object_get_string(name.value) ?: "";
		int fd = openat(sandbox.folder, path, O_RDONLY | O_CLOEXEC);

		if (fd < 0)
			return error_sys(err, "cannot open the checkpoint's %s", path);
		buf_add(fds, &fd, sizeof fd);
	}
	return 0;
}

static int open_chain(json_object *names, struct buf *fds, struct snapshot_chain *chain,
		      struct error *err)
{
	if (patch_open_files(names, fds, err) < 0)
		return error_wrap(err, "the disk");
	return snapshot_open_chain((const void *)fds->data, fds->length / sizeof(int), chain, err);
}

static int mark(const struct snapshot_chain *chain, size_t oldest, uint8_t *differing,
		struct error *err)
{
	autobuf struct buf pieces = { 0 };

	return snapshot_list_pieces(chain, oldest, differing, &pieces, err);
}

static int mark_left(json_object *names, uint64_t size, uint8_t *differing, struct error *err)
{
	CLEANUP(file_close_all) struct buf fds = { 0 };
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };

	if (json_length(names) == 0)
		return 0;
	if (open_chain(names, &fds, &chain, err) < 0)
		return -err->code;
	/* A root does not list the blocks that became zeros. */
	if (snapshot_is_root(chain.trailers) || chain.trailers->shape.memory != size)
		return error_set(err, EINVAL, "the disks have no history in common");
	return mark(&chain, 0, differing, err);
}

static int draft(json_object *patch, int disk, struct error *err)
{
	CLEANUP(file_close_all) struct buf fds = { 0 };
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };

	if (open_chain(json_get(patch, "disk"), &fds, &chain, err) < 0)
		return -err->code;

	const uint64_t size = chain.trailers->shape.memory;
	autofree uint8_t *differing = snapshot_new_bitmap(chain.trailers);
	if (lseek(disk, 0, SEEK_END) != (off_t)size || !snapshot_is_root(chain.trailers))
		return error_set(err, EINVAL, "the disks have no history in common");
	if (mark(&chain, json_get_int(patch, "shared", 0), differing, err) < 0 ||
	    mark_left(json_get(patch, "left"), size, differing, err) < 0 ||
	    machine_mark_written_blocks(vmm_machine(), disk, json_get_string(patch, "base", ""),
					differing, err) < 0)
		return -err->code;
	return scratch_draft_patch(sandbox.folder, &chain, differing, err);
}

int patch_draft(json_object *patch, int disk, struct error *err)
{
	int fd = draft(patch, disk, err);

	if (fd >= 0)
		return fd;
	err->code = EBUSY;
	return error_wrap(err, "cannot roll the disk back in place");
}
