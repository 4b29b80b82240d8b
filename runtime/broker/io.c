/* Opening regular files, and their content. Of the guest's flags, none reaches the host as it is.
 */
#include <sys/uio.h>

#include "runtime/broker/cache.h"
#include "runtime/broker/change.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/source.h"

bool io_open_writes(uint32_t flags)
{
	return (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
}

static void adopt_content(struct node *node, int fd)
{
	struct statx status;

	cache_adopt(node, source_stat(fd, "", &status) == 0 ? &status : NULL);
}

int io_open(struct request *request, struct node *node, uint32_t flags, struct fuse_open_out *out)
{
	bool writes = io_open_writes(flags);
	struct statx status;

	if (!S_ISREG(node->identity.type))
		return S_ISDIR(node->identity.type) ? -EISDIR : -EPERM;

	int result = writes ? change_node(request, node) : 0;
	if (result < 0)
		return result;

	/* A descriptor that can do both can also carry both kinds of lock. */
	autoclose int fd = source_open(node, writes ? O_RDWR : O_RDONLY, &status);
	if (fd == -EACCES && (flags & O_ACCMODE) == O_WRONLY)
		fd = source_open(node, O_WRONLY, &status);
	if (fd < 0)
		return fd;
	if (!handle_may_keep(fd))
		return -ENFILE;
	cache_check(node, &status);
	request->changes = false;
	if (flags & O_TRUNC) {
		result = change_content(request, node, fd, &status)
				 ?: request_status(ftruncate(fd, 0));
		if (result < 0)
			return result;
		adopt_content(node, fd);
	}
	*out = (struct fuse_open_out){
		.fh = handle_new(node, take_fd(&fd), writes)->id,
		/* FLUSH writes back mapped pages and ends locks; most readers have neither. */
		.open_flags = FOPEN_KEEP_CACHE | (writes || node->locks ? 0 : FOPEN_NOFLUSH),
	};
	/* What cannot be read or mapped need not pass through the guest's cache on its way here. */
	if ((flags & O_ACCMODE) == O_WRONLY)
		out->open_flags |= FOPEN_DIRECT_IO;
	return sizeof *out;
}

int op_open(struct request *request)
{
	int result = io_open(request, request->node, request->in.open.flags, request->out);

	if (result >= 0)
		cache_barrier(request->node);
	return result;
}

int op_release(struct request *request)
{
	if (request->handle->writable)
		change_begin(request); /* closing it is an event too */
	lock_release(request->handle);
	handle_free(request->handle);
	return 0;
}

int op_read(struct request *request)
{
	const struct fuse_read_in *in = &request->in.read;
	size_t done = 0;

	if (in->size > RELAY_MAX_DATA || in->offset > (uint64_t)INT64_MAX - in->size)
		return -EINVAL;
	/* The kernel takes a short reply for the end of the file. */
	while (done < in->size) {
		ssize_t count = pread(request->handle->fd, (char *)request->out + done,
				      in->size - done, (off_t)(in->offset + done));

		if (count < 0)
			return -errno;
		if (count == 0)
			break;
		done += count;
	}
	return (int)done;
}

int op_write(struct request *request)
{
	const struct fuse_write_in *in = &request->in.write;
	/* A mapped page goes to its own offset, through whichever handle the kernel picks. */
	bool appends = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
	struct iovec data = { (void *)request->data, request->data_size };
	int fd = request->handle->fd;
	struct statx before;

	if (in->size != request->data_size)
		guest_malformed("a write whose size is not that of its data");
	if (in->offset > INT64_MAX)
		return -EINVAL;

	int result = change_content(request, request->node, fd, &before);
	if (result < 0)
		return result;

	ssize_t count = pwritev2(fd, &data, 1, (off_t)in->offset, appends ? RWF_APPEND : 0);
	if (count < 0)
		return -errno;
	adopt_content(request->node, fd);
	/* The host appended too, so the guest has cached this at the wrong offset. */
	if (appends && before.stx_size != in->offset) {
		request->node->cached = true;
		cache_invalidate(request->node);
	}

	struct fuse_write_out out = { .size = count };
	return request_reply(request, out);
}

int op_fallocate(struct request *request)
{
	const struct fuse_fallocate_in *in = &request->in.fallocate;
	int fd = request->handle->fd;
	struct statx status;

	if (in->mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;

	int result = change_content(request, request->node, fd, &status);
	if (result < 0)
		return result;
	if (fallocate(fd, (int)in->mode, (off_t)in->offset, (off_t)in->length) < 0)
		return -errno;
	adopt_content(request->node, fd);
	return 0;
}

int op_fsync(struct request *request)
{
	int fd = request->handle->fd;
	bool data_only = request->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC;

	return request_status(data_only ? fdatasync(fd) : fsync(fd));
}

int op_lseek(struct request *request)
{
	const struct fuse_lseek_in *in = &request->in.lseek;

	if (in->whence != SEEK_DATA && in->whence != SEEK_HOLE)
		return -EINVAL;

	off_t offset = lseek(request->handle->fd, (off_t)in->offset, (int)in->whence);
	struct fuse_lseek_out out = { .offset = offset };
	return offset < 0 ? -errno : request_reply(request, out);
}
