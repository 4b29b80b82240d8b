#include "images/pack/folder.h"

#include <limits.h>
#include <search.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "images/pack/erofs.h"
#include "images/pack/walk.h"
#include "images/pack/xattrs.h"

struct reader {
	struct pack *pack;
	void *linked; /* of struct linked, for tsearch */
	char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX], target[PATH_MAX];
};

/* The first name of a file that has several. */
struct linked {
	dev_t device;
	ino_t inode;
	const char *path;
};

static int compare_linked(const void *left, const void *right)
{
	const struct linked *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

static int read_xattrs(struct reader *reader, const struct walk_entry *entry, struct xattrs *xattrs,
		       struct inode *inode, struct error *err)
{
	/* Links and devices cannot be opened, and these calls take no folder's descriptor. */
	autofree char *path = xasprintf("/proc/self/fd/%d/%s", entry->dir, entry->name);
	ssize_t length = llistxattr(path, NULL, 0);

	if (length > 0)
		length = llistxattr(path, reader->names, sizeof reader->names);
	if (length < 0)
		return errno == ENOTSUP || errno == ENOENT
			       ? 0
			       : error_sys(err, "cannot list its attributes");
	for (char *name = reader->names; name < reader->names + length; name += strlen(name) + 1) {
		ssize_t size = lgetxattr(path, name, reader->value, sizeof reader->value);

		if (size < 0 && errno != ENODATA)
			return error_sys(err, "cannot read its attribute %s", name);
		if (size >= 0 && xattrs_add(xattrs, inode, name, reader->value, size, err) < 0)
			return -err->code;
	}
	return 0;
}

static int add_inode(struct reader *reader, const struct walk_entry *entry, struct error *err)
{
	CLEANUP(xattrs_free) struct xattrs xattrs = { 0 };
	struct stat status = entry->status;
	struct inode inode = { 0 };

	if (S_ISREG(status.st_mode)) {
		autoclose int fd = walk_open_file(entry->dir, entry->name, &status, err);

		if (fd < 0 ||
		    pack_copy_file(reader->pack, fd, status.st_size, &inode.content, err) < 0)
			return -err->code;
	} else if (S_ISLNK(status.st_mode)) {
		if (walk_read_link(entry, reader->target, err) < 0)
			return -err->code;
		inode.target = reader->target;
	} else if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
		erofs_device(major(status.st_rdev), minor(status.st_rdev), &inode.device);
	}
	inode.mode = status.st_mode;
	inode.uid = status.st_uid;
	inode.gid = status.st_gid;
	inode.mtime = status.st_mtim.tv_sec;
	inode.mtime_nsec = status.st_mtim.tv_nsec;
	if (read_xattrs(reader, entry, &xattrs, &inode, err) < 0)
		return -err->code;
	return tree_put(&reader->pack->tree, entry->path, &inode, err);
}

static int add_entry(const struct walk_entry *entry, void *context, struct error *err)
{
	struct reader *reader = context;
	struct tree *tree = &reader->pack->tree;
	struct linked key = { entry->status.st_dev, entry->status.st_ino };

	if (S_ISSOCK(entry->status.st_mode))
		return 0;
	if (S_ISDIR(entry->status.st_mode) || entry->status.st_nlink < 2)
		return add_inode(reader, entry, err);

	struct linked **first = tfind(&key, &reader->linked, compare_linked);
	if (first)
		return tree_link(tree, entry->path, (*first)->path, err);
	if (add_inode(reader, entry, err) < 0)
		return -err->code;
	key.path = tree_keep(tree, entry->path, strlen(entry->path));
	if (!tsearch(memcpy(xcalloc(1, sizeof key), &key, sizeof key), &reader->linked,
		     compare_linked))
		abort();
	return 0;
}

int folder_apply(struct pack *pack, int top, struct error *err)
{
	autofree struct reader *reader = xcalloc(1, sizeof *reader);

	reader->pack = pack;
	if (pack_begin_layer(pack, err) < 0)
		return -err->code;

	int result = walk_folder(top, pack->shelf->dir, add_entry, reader, err);
	tdestroy(reader->linked, free);
	return result < 0 ? result : pack_end_layer(pack, err);
}
