#include "runtime/broker/source.h"

#include <linux/fuse.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "runtime/broker/handle.h"

static int root = -1;
/* On overlayfs a file is born again when it is first changed, and keeps its inode number. */
static bool births_repeat;

static int open_beneath(int folder, const char *path, int flags, mode_t mode)
{
	struct open_how how = {
		.flags = flags | O_NOFOLLOW | O_CLOEXEC,
		.mode = mode,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
	};
	int fd = (int)syscall(SYS_openat2, folder, path, &how, sizeof how);

	return fd < 0 ? -errno : fd;
}

int source_stat(int folder, const char *text, struct statx *status)
{
	if (statx(folder, text, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
		  STATX_BASIC_STATS | STATX_BTIME, status) < 0)
		return -errno;
	if (births_repeat)
		status->stx_btime = (struct statx_timestamp){ 0 };
	return *text && status->stx_attributes & STATX_ATTR_MOUNT_ROOT ? -EACCES : 0;
}

int source_init(void)
{
	struct statfs filesystem;
	struct statx status;

	root = open(SOURCE_PATH, O_PATH | O_CLOEXEC);
	if (root < 0 || fstatfs(root, &filesystem) < 0)
		return -errno;
	births_repeat = filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
	if (source_stat(root, "", &status) < 0)
		return -errno;

	struct node *node = node_new(&status);
	if (!node)
		return -ENOMEM;
	node->lookups = 1;
	return 0;
}

static int check_identity(const struct node *node, int opened, struct statx *status)
{
	autoclose int fd = opened;

	if (fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP || fd == -EXDEV || fd == -EISDIR)
		return -ESTALE;
	if (fd < 0)
		return fd;

	int result = source_stat(fd, "", status);
	if (result < 0)
		return result;
	return node_is(node, status) ? take_fd(&fd) : -ESTALE;
}

static int open_name(const struct name *name, int flags, struct statx *status)
{
	char path[PATH_MAX];
	int result = node_path(name->folder, name->text, path);

	if (result < 0)
		return result;
	return check_identity(name->node, open_beneath(root, path, flags, 0), status);
}

/* Leaves the name that worked as the node's first. */
static int locate_by_name(struct node *node, struct statx *status)
{
	int fd = -ESTALE;

	if (node->id == FUSE_ROOT_ID) {
		fd = dup(root);
		return check_identity(node, fd < 0 ? -errno : fd, status);
	}
	for (struct name *name = LIST_FIRST(&node->names); name; name = LIST_NEXT(name, of_node)) {
		fd = open_name(name, O_PATH, status);
		if (fd >= 0) {
			LIST_REMOVE(name, of_node);
			LIST_INSERT_HEAD(&node->names, name, of_node);
			break;
		}
	}
	return fd;
}

static int copy_handle(const struct node *node, bool writable, struct statx *status)
{
	const struct handle *handle = handle_any(node, writable);

	if (!handle)
		return -ESTALE;

	int fd = dup(handle->fd);
	return check_identity(node, fd < 0 ? -errno : fd, status);
}

int source_locate(struct node *node, struct statx *status)
{
	int fd = locate_by_name(node, status);

	return fd < 0 && !LIST_EMPTY(&node->handles) ? copy_handle(node, false, status) : fd;
}

int source_folder(struct node *node)
{
	struct statx status;

	return S_ISDIR(node->identity.type) ? locate_by_name(node, &status) : -ENOTDIR;
}

int source_open(struct node *node, int access, struct statx *status)
{
	if (!S_ISREG(node->identity.type) && !S_ISDIR(node->identity.type))
		return -EPERM;

	/* Looking first means that a FIFO that has taken the file's place is not opened. */
	autoclose int found = locate_by_name(node, status);

	if (found == -ESTALE && LIST_EMPTY(&node->names))
		return copy_handle(node, access != O_RDONLY, status);
	if (found < 0)
		return found;

	/* One that does so in this instant cannot block, and is closed unused. So with a lease. */
	int flags = access | O_NONBLOCK | O_NOCTTY | (S_ISDIR(status->stx_mode) ? O_DIRECTORY : 0);
	if (node->id != FUSE_ROOT_ID)
		return open_name(LIST_FIRST(&node->names), flags, status);

	int fd = open(SOURCE_PATH, flags | O_CLOEXEC);
	return check_identity(node, fd < 0 ? -errno : fd, status);
}

int source_parent(struct node *node, const char **text)
{
	struct statx status;
	autoclose int found = locate_by_name(node, &status);

	if (found < 0)
		return found;
	if (node->id == FUSE_ROOT_ID) {
		int fd = open("/", O_PATH | O_CLOEXEC);

		*text = SOURCE_PATH;
		return fd < 0 ? -errno : fd;
	}
	*text = LIST_FIRST(&node->names)->text;
	return source_folder(LIST_FIRST(&node->names)->folder);
}

int source_create(int folder, const char *text, mode_t mode)
{
	return open_beneath(folder, text, O_RDWR | O_CREAT | O_EXCL, mode);
}
