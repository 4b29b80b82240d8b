/* Requests that add, remove or move a name. */
#include <stdio.h>
#include <sys/xattr.h>

#include "runtime/broker/cache.h"
#include "runtime/broker/change.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/source.h"

struct create_out {
	struct fuse_entry_out entry;
	struct fuse_open_out open;
};

/* Gets consent for the request's name, and returns its folder. */
static int open_folder(struct request *request)
{
	int result = change_name(request, request->node, request->text[0]);

	if (result < 0)
		return result;
	cache_adopt(request->node, NULL);
	return source_folder(request->node);
}

/* `file` is the new file if it is open, and otherwise -1. */
static int finish_creation(struct request *request, int folder, int file)
{
	const char *text = request->text[0];
	struct statx status;
	int result = change_owner(request, folder, text);

	if (result == 0)
		result = file < 0 ? source_stat(folder, text, &status)
				  : source_stat(file, "", &status);
	if (result < 0)
		return result;

	/* Within one tick of the clock, it can have the identity of a file just removed. */
	struct node *earlier = node_find(&status);
	if (earlier)
		node_retire(earlier);
	return lookup_known(request->node, folder, text, &status, request->out);
}

/* The host made the file after the guest was told that there is none. */
static int open_existing(struct request *request, int folder)
{
	struct create_out *out = request->out;
	int result = lookup_entry(request->node, folder, request->text[0], &out->entry);

	if (result < 0)
		return result == -ENOENT ? -ESTALE : result;

	struct node *node = node_get(out->entry.nodeid);
	result = S_ISREG(node->identity.type)
			 ? io_open(request, node, request->in.create.flags, &out->open)
			 : -ESTALE;
	if (result < 0) {
		lookup_forget(node->id, 1);
		return result;
	}
	out->entry.attr_valid = 0;
	request->changes = false; /* the guest has yet to hear of the host's change */
	return sizeof *out;
}

int op_create(struct request *request)
{
	const struct fuse_create_in *in = &request->in.create;
	struct create_out *out = request->out;
	autoclose int folder = open_folder(request);

	if (folder < 0)
		return folder;

	/* Finds out before creating anything whether there is room for a handle. */
	autoclose int spare = dup(folder);
	if (spare < 0 || !handle_may_keep(spare))
		return -ENFILE;
	close_fd(&spare);

	autoclose int fd = source_create(folder, request->text[0], change_mode(S_IFREG, in->mode));
	if (fd == -EEXIST && !(in->flags & O_EXCL))
		return open_existing(request, folder);

	int result = fd < 0 ? fd : finish_creation(request, folder, fd);
	if (result < 0)
		return result;
	out->open = (struct fuse_open_out){
		.fh = handle_new(node_get(out->entry.nodeid), take_fd(&fd), true)->id,
		.open_flags = FOPEN_KEEP_CACHE,
	};
	return sizeof *out;
}

int op_mknod(struct request *request)
{
	mode_t type = request->in.mknod.mode & S_IFMT;

	/* A socket's file is only a name, by which the guest's kernel finds a socket of its own. */
	if (!S_ISREG(type) && !S_ISFIFO(type) &&
	    !(S_ISSOCK(type) && request_mount_style() != BROKER_SHARED))
		return -EPERM;

	autoclose int folder = open_folder(request);
	if (folder < 0)
		return folder;
	if (mknodat(folder, request->text[0], type | change_mode(type, request->in.mknod.mode), 0))
		return -errno;
	return finish_creation(request, folder, -1);
}

int op_mkdir(struct request *request)
{
	autoclose int folder = open_folder(request);

	if (folder < 0)
		return folder;
	if (mkdirat(folder, request->text[0], change_mode(S_IFDIR, request->in.mkdir.mode)) < 0)
		return -errno;
	return finish_creation(request, folder, -1);
}

int op_symlink(struct request *request)
{
	autoclose int folder = open_folder(request);

	if (folder < 0)
		return folder;
	if (symlinkat(request->text[1], folder, request->text[0]) < 0)
		return -errno;
	return finish_creation(request, folder, -1);
}

/* A second name for a privileged program would outlive the update that replaces the first. */
static int check_linkable(struct node *node)
{
	struct statx status;

	if (S_ISLNK(node->identity.type) || S_ISFIFO(node->identity.type))
		return 0;
	if (!S_ISREG(node->identity.type))
		return -EPERM;

	autoclose int fd = source_open(node, O_RDONLY, &status);
	if (fd < 0)
		return fd;
	if (request_mount_style() != BROKER_ROOT &&
	    (status.stx_mode & (S_ISUID | S_ISGID) ||
	     fgetxattr(fd, "security.capability", NULL, 0) >= 0))
		return -EPERM;
	cache_check(node, &status);
	return 0;
}

int op_link(struct request *request)
{
	struct node *node = request->other;
	struct statx status;
	const char *text;
	/* The old path is asked about too, since the new one is a way to write to it. */
	int result = check_linkable(node) ?: change_node(request, node);

	if (result < 0)
		return result;

	autoclose int folder = open_folder(request);
	if (folder < 0)
		return folder;

	autoclose int parent = source_parent(node, &text);
	if (parent < 0)
		return parent;
	if (linkat(parent, text, folder, request->text[0], 0) < 0)
		return -errno;
	result = source_stat(folder, request->text[0], &status);
	if (result < 0)
		return result;
	/* Another file took the old name after the check. */
	if (!node_is(node, &status)) {
		unlinkat(folder, request->text[0], 0);
		return -ESTALE;
	}
	cache_adopt(node, &status);
	return lookup_known(request->node, folder, request->text[0], &status, request->out);
}

/* Takes a name out of the table, and returns what it named. */
static struct node *take_name(struct node *folder, const char *text)
{
	struct name *name = node_find_name(folder, text);
	struct node *node = name ? name->node : NULL;

	node_drop_name(name);
	if (node)
		cache_adopt(node, NULL);
	return node;
}

static void put_name(struct node *folder, const char *text, struct node *node)
{
	struct name *name = node ? node_set_name(folder, text, node) : NULL;

	if (name)
		name->cached = true;
}

int op_remove(struct request *request)
{
	autoclose int folder = open_folder(request);

	if (folder < 0)
		return folder;
	if (unlinkat(folder, request->text[0],
		     request->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0) < 0)
		return -errno;
	take_name(request->node, request->text[0]);
	return 0;
}

int op_rename(struct request *request)
{
	unsigned flags = request->in.rename.flags;

	/* RENAME_WHITEOUT would leave a device behind. */
	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;

	int result = change_name(request, request->other, request->text[1]);
	if (result < 0)
		return result;

	autoclose int from = open_folder(request);
	autoclose int to = from < 0 ? from : source_folder(request->other);
	if (to < 0)
		return to;
	if (renameat2(from, request->text[0], to, request->text[1], flags) < 0)
		return -errno;

	struct node *moved = take_name(request->node, request->text[0]);
	struct node *displaced = take_name(request->other, request->text[1]);
	put_name(request->other, request->text[1], moved);
	if (flags & RENAME_EXCHANGE)
		put_name(request->node, request->text[0], displaced);
	cache_adopt(request->other, NULL);
	return 0;
}
