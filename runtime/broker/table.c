#include "runtime/broker/table.h"

#include <sys/socket.h>

#include "common/file.h"
#include "runtime/broker/cache.h"
#include "runtime/broker/change.h"
#include "runtime/broker/deleted.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/shim.h"
#include "runtime/broker/source.h"

#define TABLE_VERSION 1
#define SEND_SIZE (64 * KIB)

/* A table is a header, its nodes and then its handles by rising id, its names, its deleted files,
 * and an end. */
enum row_kind {
	ROW_HEADER = 1,
	ROW_NODE,
	ROW_HANDLE,
	ROW_NAME, /* its text follows, with a NUL */
	ROW_END,
	ROW_DELETED, /* its contents follow */
};

struct row {
	uint32_t kind;
	uint32_t id; /* a header's is the version, and a name's its folder's */
	union {
		struct {
			uint32_t uid, gid;
		} header;
		struct {
			uint64_t lookups, stamp;
			uint32_t type;
		} node;
		struct {
			uint32_t node, writable;
		} handle;
		struct {
			uint32_t node, size;
		} name;
		struct deleted_status deleted;
	};
};

static size_t size_after(const struct row *row)
{
	return row->kind == ROW_NAME      ? row->name.size
	       : row->kind == ROW_DELETED ? row->deleted.size
					  : 0;
}

/* Saving */

struct output {
	int socket;
	struct buf bytes;
};

/* If the shim has given up, this writes nothing. */
static void put(struct output *out, enum row_kind kind, uint32_t id, struct row *row,
		const char *text)
{
	struct buf *bytes = &out->bytes;

	row->kind = kind;
	row->id = id;
	buf_add(bytes, row, sizeof *row);
	if (text)
		buf_add(bytes, text, size_after(row));
	memset(row, 0, sizeof *row);
	while (bytes->length > (kind == ROW_END ? 0 : SEND_SIZE)) {
		ssize_t count = send(out->socket, bytes->data, bytes->length, MSG_NOSIGNAL);

		buf_drop(bytes, count > 0 ? (size_t)count : errno == EINTR ? 0 : bytes->length);
	}
}

static void put_deleted(struct output *out, struct row *row)
{
	size_t room = DELETED_MAX_BYTES;

	for (uint32_t id = FUSE_ROOT_ID + 1; id <= node_last_id(); id++) {
		autobuf struct buf contents = { 0 };

		if (!node_get(id) || !deleted_read(node_get(id), room, &row->deleted, &contents))
			continue;
		room -= contents.length;
		put(out, ROW_DELETED, id, row, buf_text(&contents));
	}
}

void table_save(int socket)
{
	struct output out = { socket };
	const struct node *node;
	const struct name *name;
	struct row row;

	memset(&row, 0, sizeof row);
	attr_get_owner(&row.header.uid, &row.header.gid);
	put(&out, ROW_HEADER, TABLE_VERSION, &row, NULL);
	for (uint32_t id = FUSE_ROOT_ID; id <= node_last_id(); id++) {
		if (!(node = node_get(id)))
			continue;
		row.node.lookups = node->lookups;
		row.node.stamp = node->stamp;
		row.node.type = node->identity.type;
		put(&out, ROW_NODE, id, &row, NULL);
	}
	for (const struct handle *open = handle_after(0); open; open = handle_after(open->id)) {
		row.handle.node = open->node->id;
		row.handle.writable = open->writable;
		put(&out, ROW_HANDLE, open->id, &row, NULL);
	}
	for (uint32_t id = FUSE_ROOT_ID; id <= node_last_id(); id++) {
		if (!(node = node_get(id)))
			continue;
		LIST_FOREACH(name, &node->entries, in_folder) {
			row.name.node = name->node ? name->node->id : 0;
			row.name.size = strlen(name->text) + 1;
			put(&out, ROW_NAME, id, &row, name->text);
		}
	}
	put_deleted(&out, &row);
	put(&out, ROW_END, 0, &row, NULL);
	buf_free(&out.bytes);
}

/* Loading. Each of these returns whether the row made sense. */

static bool load_node(const struct row *row)
{
	if (row->id != FUSE_ROOT_ID && (row->id <= node_last_id() || row->id > RELAY_MAX_NODES))
		return false;

	struct node *node = node_get(row->id) ?: node_revive(row->id, row->node.type & S_IFMT);
	node->lookups = MAX(node->lookups, row->node.lookups);
	node->stamp = row->node.stamp;
	node->cached = true;
	return true;
}

static bool load_name(const struct row *row, const char *text)
{
	struct node *folder = node_get(row->id), *node = node_get(row->name.node);

	if (!folder || (row->name.node && (!node || node->id == FUSE_ROOT_ID)) ||
	    strnlen(text, row->name.size) + 1 != row->name.size || request_check_name(text) < 0)
		return false;

	struct name *name = node_set_name(folder, text, node);
	if (name)
		name->cached = true;
	return true;
}

static bool load_row(const struct row *row, const char *text)
{
	switch (row->kind) {
	case ROW_HEADER:
		attr_set_owner(row->header.uid, row->header.gid);
		return row->id == TABLE_VERSION;
	case ROW_NODE:
		return load_node(row);
	case ROW_HANDLE:
		return node_get(row->handle.node) &&
		       handle_revive(node_get(row->handle.node), row->id, row->handle.writable);
	case ROW_NAME:
		return load_name(row, text);
	case ROW_DELETED:
		if (node_get(row->id))
			deleted_revive(node_get(row->id), &row->deleted, text);
		return node_get(row->id) != NULL;
	default:
		return false;
	}
}

static bool load_rows(struct buf *bytes)
{
	struct row row;

	for (bool first = true; bytes->length >= sizeof row; first = false) {
		memcpy(&row, bytes->data, sizeof row);
		buf_drop(bytes, sizeof row);

		const size_t size = size_after(&row);
		if (first != (row.kind == ROW_HEADER) || size > bytes->length)
			return false;
		if (row.kind == ROW_END)
			return true;
		if (!load_row(&row, bytes->data))
			return false;
		buf_drop(bytes, size);
	}
	return false;
}

/* Watches first and looks afterwards, so that no change falls between the two. */
static void find_entries(struct node *folder, bool invalidate_all, struct buf *folders)
{
	autoclose int fd = source_folder(folder);
	struct statx status;

	if (fd >= 0)
		cache_watch(folder, fd);
	if (fd < 0 || !folder->watch || source_stat(fd, "", &status) < 0 ||
	    !cache_is_current(folder, &status))
		cache_invalidate(folder);
	for (struct name *name = LIST_FIRST(&folder->entries), *next; name; name = next) {
		struct node *node = name->node;
		const bool is_new = node && !node->identity.inode;
		int result = fd < 0 ? fd : source_stat(fd, name->text, &status);
		const bool holds =
			node ? result == 0 && node_bind(node, &status) : result == -ENOENT;

		next = LIST_NEXT(name, in_folder);
		if (!holds || invalidate_all || !folder->watch ||
		    (node && !cache_is_current(node, &status)))
			cache_invalidate_name(name);
		if (!holds)
			node_drop_name(name);
		else if (is_new && S_ISDIR(node->identity.type))
			buf_add(folders, &node->id, sizeof node->id);
	}
}

static void find_files(bool invalidate_all)
{
	autobuf struct buf folders = { 0 };
	struct node *root = node_get(FUSE_ROOT_ID);
	uint32_t id = FUSE_ROOT_ID;

	if (!S_ISDIR(root->identity.type)) {
		struct statx status;
		autoclose int fd = source_locate(root, &status);

		cache_watch(root, fd);
	}
	if (invalidate_all)
		cache_invalidate(root);
	for (buf_add(&folders, &id, sizeof id); folders.length > 0;) {
		memcpy(&id, folders.data, sizeof id);
		buf_drop(&folders, sizeof id);
		find_entries(node_get(id), invalidate_all, &folders);
	}
	for (id = FUSE_ROOT_ID; id <= node_last_id(); id++)
		if (node_get(id) && !node_get(id)->identity.inode)
			cache_invalidate(node_get(id));
}

static void reopen(struct handle *handle)
{
	struct statx status;

	if (handle->fd >= 0 || !S_ISREG(handle->node->identity.type) ||
	    (handle->writable &&
	     (!request_mount_writable() || change_node(&(struct request){ 0 }, handle->node) < 0)))
		return;
	shim_note_read();

	autoclose int fd = source_open(handle->node, handle->writable ? O_RDWR : O_RDONLY, &status);
	if (fd == -EACCES && handle->writable)
		fd = source_open(handle->node, O_WRONLY, &status);
	if (fd >= 0 && handle_may_keep(fd))
		handle->fd = take_fd(&fd);
}

void table_load(int fd, bool invalidate_all)
{
	autobuf struct buf bytes = { 0 };

	if (!request_resume() || file_read_fd(fd, BROKER_MAX_TABLE, &bytes) < 0 ||
	    !load_rows(&bytes)) {
		error_print(
			&(struct error){ EPROTO, "a checkpoint's table of files is malformed" });
		exit(BROKER_EXIT_BAD_SHIM);
	}
	find_files(invalidate_all);
	guest_notify(RELAY_CAUGHT_UP, NULL, 0, NULL);
	for (struct handle *handle = handle_after(0); handle; handle = handle_after(handle->id))
		reopen(handle);
}
