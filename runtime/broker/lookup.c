/* How the guest comes to know files, one by one or a folder at a time, and forgets them. */
#include "runtime/broker/cache.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/source.h"

#define SHRINK_INTERVAL 16384 /* new nodes between two pleas for the guest to forget some */
#define MAX_LISTING (32 * KIB)

static struct node *new_node(const struct statx *status)
{
	static unsigned since_plea;

	if (node_tables_tight() && since_plea++ % SHRINK_INTERVAL == 0)
		guest_notify(RELAY_SHRINK, NULL, 0, NULL);
	return node_new(status);
}

/* What was seen before the watch began may have changed unheard, so this looks again. */
static void watch_folder(struct node *node, int parent, const char *text, struct statx *status)
{
	autoclose int fd = openat(parent, text, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct statx now;

	if (fd >= 0 && source_stat(fd, "", &now) == 0 && node_is(node, &now) &&
	    cache_watch(node, fd) && source_stat(fd, "", &now) == 0)
		*status = now;
}

int lookup_known(struct node *folder, int fd, const char *text, struct statx *status,
		 struct fuse_entry_out *out)
{
	struct node *node = node_find(status) ?: new_node(status);

	if (!node)
		return -ENFILE;
	if (node->id == FUSE_ROOT_ID)
		return -ELOOP;

	struct name *name = node_set_name(folder, text, node);
	if (!name) {
		cache_release(node);
		return -ENFILE;
	}
	if (S_ISDIR(status->stx_mode) && !node->watch)
		watch_folder(node, fd, text, status);
	cache_check(node, status);
	node->lookups++;
	node->cached = name->cached = true;
	*out = (struct fuse_entry_out){
		.nodeid = node->id,
		/* Looking up an unwatched folder again is what refreshes the guest's listing. */
		.entry_valid =
			cache_name_seconds(S_ISDIR(status->stx_mode) && !node->watch ? NULL : name),
		.attr_valid = cache_node_seconds(node, status),
		.attr = attr_convert(node, status),
	};
	return sizeof *out;
}

int lookup_entry(struct node *folder, int fd, const char *text, struct fuse_entry_out *out)
{
	struct statx status;

	return source_stat(fd, text, &status) ?: lookup_known(folder, fd, text, &status, out);
}

int op_lookup(struct request *request)
{
	char path[PATH_MAX];
	autoclose int fd = source_folder(request->node);
	int result = fd < 0 ? fd : node_path(request->node, request->text[0], path);

	if (result < 0)
		return result;
	result = lookup_entry(request->node, fd, request->text[0], request->out);
	if (result != -ENOENT)
		return result;

	struct name *absent = node_set_name(request->node, request->text[0], NULL);
	struct fuse_entry_out out = { .entry_valid = cache_name_seconds(absent) };
	if (absent)
		absent->cached = true;
	return request_reply(request, out);
}

void lookup_forget(uint64_t id, uint64_t count)
{
	struct node *node = node_get(id);

	if (node && id != FUSE_ROOT_ID) {
		node->lookups -= MIN(count, node->lookups);
		cache_release(node);
	}
}

int op_forget(struct request *request)
{
	lookup_forget(request->header.nodeid, request->in.forget.nlookup);
	return REQUEST_NO_REPLY;
}

int op_batch_forget(struct request *request)
{
	struct fuse_forget_one one;

	if ((uint64_t)request->in.batch_forget.count * sizeof one != request->data_size)
		guest_malformed("a batch whose count is not that of its items");
	for (size_t offset = 0; offset < request->data_size; offset += sizeof one) {
		memcpy(&one, request->data + offset, sizeof one);
		lookup_forget(one.nodeid, one.nlookup);
	}
	return REQUEST_NO_REPLY;
}

/*
 * The guest never opens a folder, and offsets are the host's own. The last one listed stays open,
 * because overlayfs reads a whole folder for each opening of it.
 */
static int open_listing(struct node *node, uint64_t offset)
{
	static int listing = -1;
	struct statx status;
	autoclose int found = source_folder(node);

	if (found < 0)
		return found;
	if (!offset || listing < 0 || source_stat(listing, "", &status) < 0 ||
	    !node_is(node, &status)) {
		close_fd(&listing);
		listing = source_open(node, O_RDONLY, &status);
	}
	if (listing >= 0 && lseek(listing, (off_t)offset, SEEK_SET) < 0)
		return -errno;
	return listing;
}

/* Returns the size of the record that it wrote, or 0 if there is no room. */
static size_t add_entry(struct request *request, int fd, const struct dirent64 *entry, char *out,
			size_t room)
{
	bool plus = request->header.opcode == FUSE_READDIRPLUS;
	size_t prefix = plus ? sizeof(struct fuse_entry_out) : 0;
	struct fuse_dirent dirent = {
		.ino = attr_inode(request->node->identity.device, entry->d_ino),
		.off = entry->d_off,
		.namelen = strlen(entry->d_name),
		.type = entry->d_type,
	};
	size_t size = prefix + FUSE_DIRENT_SIZE(&dirent);
	struct fuse_entry_out found = { 0 };

	if (size > room)
		return 0;
	/* An entry that cannot be examined is listed all the same, with no node. */
	if (plus && !streq(entry->d_name, ".") && !streq(entry->d_name, "..") &&
	    lookup_entry(request->node, fd, entry->d_name, &found) > 0)
		dirent.ino = found.attr.ino;
	memset(out, 0, size);
	memcpy(out, &found, prefix);
	memcpy(out + prefix, &dirent, FUSE_NAME_OFFSET);
	memcpy(out + prefix + FUSE_NAME_OFFSET, entry->d_name, dirent.namelen);
	return size;
}

int op_readdir(struct request *request)
{
	static _Alignas(struct dirent64) char entries[MAX_LISTING];
	size_t room = MIN(request->in.read.size, MAX_LISTING), used = 0;
	int fd = open_listing(request->node, request->in.read.offset);

	if (fd < 0)
		return fd;

	/* With attributes, a record is several times the size of the host's. */
	bool plus = request->header.opcode == FUSE_READDIRPLUS;
	ssize_t size =
		getdents64(fd, entries, MAX(plus ? room / 3 : room, sizeof(struct dirent64)));
	if (size < 0)
		return -errno;
	for (ssize_t offset = 0; offset < size;) {
		const struct dirent64 *entry = (void *)(entries + offset);
		size_t added =
			add_entry(request, fd, entry, (char *)request->out + used, room - used);

		if (!added)
			return used ? (int)used : -EINVAL;
		used += added;
		offset += entry->d_reclen;
	}
	return (int)used;
}

int op_fsyncdir(struct request *request)
{
	struct statx status;
	autoclose int fd = source_open(request->node, O_RDONLY, &status);

	return fd < 0 ? fd : request_status(fsync(fd));
}
