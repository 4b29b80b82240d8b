#include "runtime/broker/deleted.h"

#include <sys/random.h>
#include <sys/uio.h>

#include "runtime/broker/change.h"
#include "runtime/broker/handle.h"
#include "runtime/broker/source.h"

/*
 * A file from a lower layer of an overlay keeps its count of links. So does one that was only moved
 * away, where a copy would do for reading but would swallow writes.
 */
static bool is_deleted(const struct node *node, const struct statx *file)
{
	return file->stx_nlink == 0 || (LIST_EMPTY(&node->names) && !handle_any(node, true));
}

bool deleted_read(const struct node *node, size_t room, struct deleted_status *status,
		  struct buf *contents)
{
	const struct handle *handle;
	struct statx file;

	LIST_FOREACH(handle, &node->handles, of_node) {
		if (handle->fd < 0 || source_stat(handle->fd, "", &file) < 0)
			continue;
		if (!S_ISREG(file.stx_mode) || !is_deleted(node, &file) || file.stx_size > room)
			return false;
		if (pread(handle->fd, buf_reserve(contents, file.stx_size), file.stx_size, 0) ==
		    (ssize_t)file.stx_size) {
			*status =
				(struct deleted_status){ file.stx_mode & ACCESSPERMS, file.stx_size,
							 file.stx_uid, file.stx_gid };
			buf_commit(contents, file.stx_size);
			return true;
		}
	}
	return false;
}

/* Not O_TMPFILE, which overlayfs lacks before Linux 6.10. */
static int create_nameless(mode_t mode)
{
	struct node *root = node_get(FUSE_ROOT_ID);
	unsigned long long unique = 0;

	if (getrandom(&unique, sizeof unique, 0) < 0)
		return -1;

	autofree char *name = xasprintf(".deleted-%016llx", unique);
	if (!request_mount_writable() || change_name(&(struct request){ 0 }, root, name) < 0)
		return -1;

	autoclose int folder = source_folder(root);
	autoclose int fd = folder < 0 ? -1 : source_create(folder, name, mode & ACCESSPERMS);
	return fd < 0 || unlinkat(folder, name, 0) < 0 ? -1 : take_fd(&fd);
}

void deleted_revive(struct node *node, const struct deleted_status *status, const char *contents)
{
	const struct iovec bytes = { (void *)contents, status->size };
	autoclose int fd = create_nameless(status->mode);
	struct handle *handle;
	struct statx file;

	if (fd < 0 || pwritev2(fd, &bytes, 1, 0, 0) != (ssize_t)status->size)
		return;
	/* Only root can, and nobody else's files have another owner. */
	UNUSED int ignored = fchownat(fd, "", status->uid, status->gid, AT_EMPTY_PATH);
	if (source_stat(fd, "", &file) < 0 || !node_bind(node, &file))
		return;
	LIST_FOREACH(handle, &node->handles, of_node) {
		autoclose int copy = handle->fd < 0 ? dup(fd) : -1;

		if (copy >= 0 && handle_may_keep(copy))
			handle->fd = take_fd(&copy);
	}
}
