/* A file's attributes. Whether its owner means anything depends on the mount's style. */
#include <sys/vfs.h>

#include "runtime/broker/cache.h"
#include "runtime/broker/change.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/source.h"

static uint32_t shown_uid, shown_gid;

void attr_set_owner(uint32_t uid, uint32_t gid)
{
	shown_uid = uid;
	shown_gid = gid;
}

void attr_get_owner(uint32_t *uid, uint32_t *gid)
{
	*uid = shown_uid;
	*gid = shown_gid;
}

/* The guest sees one device, and btrfs subvolumes each number their inodes from the start. */
uint64_t attr_inode(uint64_t device, uint64_t inode)
{
	uint64_t difference = device ^ node_get(FUSE_ROOT_ID)->identity.device;

	return inode ^ difference << 40;
}

/*
 * git distrusts a repository whose folders or .git file belong to someone else, but reads every
 * other file again if its owner is not the one in the index, which the host shares.
 */
static bool appears_as_own(const struct node *node)
{
	const struct name *name = LIST_FIRST(&node->names);

	return S_ISDIR(node->identity.type) || (name && streq(name->text, ".git"));
}

struct fuse_attr attr_convert(const struct node *node, const struct statx *status)
{
	bool own = request_mount_style() == BROKER_SHARED && appears_as_own(node);

	return (struct fuse_attr){
		.ino = attr_inode(node_identity(status).device, status->stx_ino),
		.size = status->stx_size,
		.blocks = status->stx_blocks,
		.atime = status->stx_atime.tv_sec,
		.mtime = status->stx_mtime.tv_sec,
		.ctime = status->stx_ctime.tv_sec,
		.atimensec = status->stx_atime.tv_nsec,
		.mtimensec = status->stx_mtime.tv_nsec,
		.ctimensec = status->stx_ctime.tv_nsec,
		.mode = status->stx_mode,
		.nlink = status->stx_nlink,
		.uid = own ? shown_uid : status->stx_uid,
		.gid = own ? shown_gid : status->stx_gid,
	};
}

static int reply_attributes(struct request *request, const struct statx *status)
{
	struct fuse_attr_out out = {
		.attr_valid = cache_node_seconds(request->node, status),
		.attr = attr_convert(request->node, status),
	};

	return request_reply(request, out);
}

int op_getattr(struct request *request)
{
	struct statx status;
	autoclose int fd = source_locate(request->node, &status);

	if (fd < 0)
		return fd;
	cache_check(request->node, &status);
	return reply_attributes(request, &status);
}

static int set_size(struct request *request)
{
	const struct fuse_setattr_in *in = &request->in.setattr;
	struct statx status;
	autoclose int opened = -1;

	if (!S_ISREG(request->node->identity.type) || in->size > INT64_MAX)
		return -EINVAL;
	if (!request->handle) {
		opened = source_open(request->node, O_WRONLY, &status);
		if (opened < 0)
			return opened;
	}

	int fd = request->handle ? request->handle->fd : opened;
	return change_content(request, request->node, fd, &status)
		       ?: request_status(ftruncate(fd, (off_t)in->size));
}

static int set_mode(struct node *node, uint32_t wanted)
{
	mode_t mode = request_mount_style() == BROKER_ROOT
			      ? wanted & ALLPERMS
			      : change_mode(node->identity.type, wanted);
	struct statx status;
	const char *text;

	if (S_ISLNK(node->identity.type))
		return -EOPNOTSUPP;

	autoclose int fd = source_open(node, O_RDONLY, &status);
	if (fd >= 0)
		return request_status(fchmod(fd, mode));
	if (fd != -EACCES && !S_ISFIFO(node->identity.type) && !S_ISSOCK(node->identity.type))
		return fd;

	/* What cannot be opened has to be named. A link swapped in now leads only into the jail. */
	autoclose int parent = source_parent(node, &text);
	return parent < 0 ? parent : request_status(fchmodat(parent, text, mode, 0));
}

static struct timespec time_of(bool set, bool now, uint64_t seconds, uint32_t nanoseconds)
{
	if (!set || now)
		return (struct timespec){ .tv_nsec = set ? UTIME_NOW : UTIME_OMIT };
	return (struct timespec){ (time_t)seconds, nanoseconds };
}

static int set_times(int fd, const struct fuse_setattr_in *in)
{
	const struct timespec times[] = {
		time_of(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime,
			in->atimensec),
		time_of(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime,
			in->mtimensec),
	};

	return request_status(utimensat(fd, "", times, AT_EMPTY_PATH));
}

/* The host's kernel takes the setuid bit and the capabilities from a file that changes hands. */
static int set_owner(int fd, const struct fuse_setattr_in *in)
{
	return request_status(fchownat(fd, "", in->valid & FATTR_UID ? in->uid : (uid_t)-1,
				       in->valid & FATTR_GID ? in->gid : (gid_t)-1, AT_EMPTY_PATH));
}

int op_setattr(struct request *request)
{
	const struct fuse_setattr_in *in = &request->in.setattr;
	struct node *node = request->node;
	mode_t type = node->identity.type;
	const bool owners = request_mount_style() != BROKER_SHARED;
	const bool chowns = owners && in->valid & (FATTR_UID | FATTR_GID);
	struct statx status;

	if (S_ISCHR(type) || S_ISBLK(type) || (S_ISSOCK(type) && !owners))
		return -EPERM;
	/* Where owners are for show, a change of owner succeeds, so that tar and cp -a work. */
	if (!chowns && !(in->valid & (FATTR_SIZE | FATTR_MODE | FATTR_ATIME | FATTR_MTIME)))
		return op_getattr(request);
	if (in->valid & FATTR_FH && in->valid & FATTR_SIZE) {
		request->handle = handle_get(node, in->fh);
		if (!request->handle || !request->handle->writable)
			return -EBADF;
	}

	int result = change_node(request, node);
	if (result < 0)
		return result;

	autoclose int fd = source_locate(node, &status);
	if (fd < 0)
		return fd;
	cache_check(node, &status);
	if (in->valid & FATTR_SIZE)
		result = set_size(request);
	if (result == 0 && chowns)
		result = set_owner(fd, in);
	if (result == 0 && in->valid & FATTR_MODE)
		result = set_mode(node, in->mode);
	if (result == 0 && in->valid & (FATTR_ATIME | FATTR_MTIME))
		result = set_times(fd, in);
	if (result == 0)
		result = source_stat(fd, "", &status);
	if (result < 0)
		return result;
	cache_adopt(node, &status);
	return reply_attributes(request, &status);
}

int op_access(struct request *request)
{
	int mask = (int)(request->in.access.mask & (R_OK | W_OK | X_OK));
	struct statx status;
	autoclose int fd = source_locate(request->node, &status);

	if (fd < 0)
		return fd;
	if (mask & W_OK && !request_mount_writable())
		return -EROFS;
	/* Nothing in the jail is executable, so the host's kernel cannot be asked that. */
	if (mask & X_OK && S_ISREG(status.stx_mode)) {
		if (!(status.stx_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
			return -EACCES;
		mask &= ~X_OK;
	}
	return request_status(faccessat(fd, "", mask, AT_EMPTY_PATH | AT_EACCESS));
}

int op_statfs(struct request *request)
{
	struct statfs host;

	if (statfs(SOURCE_PATH, &host) < 0)
		return -errno;

	struct fuse_kstatfs out = {
		.blocks = host.f_blocks,
		.bfree = host.f_bfree,
		.bavail = host.f_bavail,
		.files = host.f_files,
		.ffree = host.f_ffree,
		.bsize = host.f_bsize,
		.namelen = MIN(host.f_namelen, NAME_MAX),
		.frsize = host.f_frsize,
	};
	return request_reply(request, out);
}

int op_readlink(struct request *request)
{
	struct statx status;
	autoclose int fd = source_locate(request->node, &status);

	if (fd < 0)
		return fd;
	if (!S_ISLNK(status.stx_mode))
		return -EINVAL;

	ssize_t size = readlinkat(fd, "", request->out, PATH_MAX - 1);
	return size < 0 ? -errno : (int)size;
}
