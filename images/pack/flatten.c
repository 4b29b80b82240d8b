#include "images/pack/flatten.h"

#include <archive_entry.h>
#include <sys/sysmacros.h>

#include "common/job.h"
#include "images/pack/xattrs.h"

struct writer {
	struct pack *pack;
	struct node **nodes;
	struct archive *archive;
	struct archive_entry *entry;
	char *data;
	uint64_t done, total;
};

static la_ssize_t add_to_draft(UNUSED struct archive *archive, void *draft, const void *data,
			       size_t size)
{
	draft_add(draft, data, size);
	return ((struct draft *)draft)->error ? -1 : (la_ssize_t)size;
}

struct archive *flatten_open(struct draft *draft, int fd)
{
	struct archive *archive = archive_write_new();

	/* Names are bytes, and engines read only this spelling of attributes. */
	if (!archive || archive_write_set_format_pax(archive) != ARCHIVE_OK ||
	    archive_write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY") !=
		    ARCHIVE_OK ||
	    archive_write_set_bytes_per_block(archive, 0) != ARCHIVE_OK ||
	    (draft ? archive_write_open(archive, draft, NULL, add_to_draft, NULL)
		   : archive_write_open_fd(archive, fd)) != ARCHIVE_OK)
		abort();
	return archive;
}

void flatten_free(struct archive **archive)
{
	/* Otherwise it would pad out an unfinished entry, and end the archive as if all were well.
	 */
	archive_write_fail(*archive);
	archive_write_free(take(*archive));
}

int flatten_failed(struct archive *archive, struct error *err)
{
	int code = archive_errno(archive);

	return error_set(err, code == ENOSPC || code == EDQUOT ? code : EIO, "cannot write the archive: %s",
			 code > 0 ? strerror(code) : archive_error_string(archive) ?: "no reason given");
}

static void add_xattr(void *entry, const char *name, const void *value, size_t size)
{
	archive_entry_xattr_add_entry(entry, name, value, size);
}

static int write_contents(struct writer *writer, const struct content *content, struct error *err)
{
	for (uint64_t offset = 0; offset < content->size; offset += CONTENT_CHUNK) {
		size_t size = MIN(CONTENT_CHUNK, content->size - offset);

		if (pack_read(writer->pack, content, offset, writer->data, size) < 0)
			return error_sys(err, "cannot read it");
		if (archive_write_data(writer->archive, writer->data, size) < 0)
			return flatten_failed(writer->archive, err);
		job_progress("exporting", writer->done += size, writer->total);
	}
	return 0;
}

#define USTAR_NAME_SIZE 100

static void describe(struct archive_entry *entry, const struct inode *inode)
{
	const struct content *content = &inode->content;

	archive_entry_copy_symlink(entry, inode->target);
	archive_entry_set_rdev(entry, inode->device); /* EROFS encodes it as Linux does */
	archive_entry_set_size(entry, S_ISREG(inode->mode) ? (int64_t)content->size : 0);
	xattrs_visit(inode, add_xattr, entry);
	/* libarchive gives a sparse entry the name that it has cut down to fit the header. */
	if (strlen(archive_entry_pathname(entry)) >= USTAR_NAME_SIZE)
		return;
	for (uint64_t i = 0; content->chunks && i < content_chunk_count(content->size); i++)
		if (content->chunks[i] != CONTENT_HOLE)
			archive_entry_sparse_add_entry(
				entry, (int64_t)(i * CONTENT_CHUNK),
				(int64_t)MIN(CONTENT_CHUNK, content->size - i * CONTENT_CHUNK));
	if (content->chunks && content_stored(content) == 0)
		archive_entry_sparse_add_entry(entry, (int64_t)content->size, 0);
}

static int write_node(struct writer *writer, uint32_t index, const char *path, struct error *err)
{
	const struct node *node = writer->nodes[index];
	struct archive_entry *entry = archive_entry_clear(writer->entry);
	struct inode *inode = node->inode;
	/* The number is free for this, since the tree is not to become EROFS. */
	autofree char *first = inode->nid ? tree_path(writer->nodes[inode->nid]) : NULL;

	if (after_prefix(node->name, ".wh."))
		return error_set(err, EINVAL, "in a layer, that name would be a whiteout");
	archive_entry_copy_pathname(entry, index ? path + 1 : "./");
	archive_entry_set_mode(entry, inode->mode);
	archive_entry_set_uid(entry, inode->uid);
	archive_entry_set_gid(entry, inode->gid);
	archive_entry_set_mtime(entry, inode->mtime, inode->mtime_nsec);
	if (first)
		archive_entry_copy_hardlink(entry, first + 1);
	else
		describe(entry, inode);
	inode->nid = inode->nid ?: index;

	if (archive_write_header(writer->archive, entry) != ARCHIVE_OK)
		return flatten_failed(writer->archive, err);
	return S_ISREG(inode->mode) && !first ? write_contents(writer, &inode->content, err) : 0;
}

static void writer_free(struct writer *writer)
{
	flatten_free(&writer->archive);
	archive_entry_free(writer->entry);
	free(writer->nodes);
	free(writer->data);
}

int flatten_pack(struct pack *pack, struct draft *out, struct error *err)
{
	size_t count, depth = 1;
	CLEANUP(writer_free)
	struct writer writer = { pack, tree_list(&pack->tree, &count), flatten_open(out, -1),
				 archive_entry_new(), xcalloc(1, CONTENT_CHUNK) };
	autofree uint32_t *stack = xcalloc(count, sizeof *stack);

	for (size_t i = 0; i < count; i++)
		writer.total += S_ISREG(writer.nodes[i]->inode->mode)
					? writer.nodes[i]->inode->content.size
					: 0;
	while (depth > 0) {
		uint32_t index = stack[--depth];
		const struct node *node = writer.nodes[index];
		autofree char *path = tree_path(node);

		if (write_node(&writer, index, path, err) < 0)
			return draft_check(out, err) ?: error_wrap(err, "%s", path);
		for (uint32_t i = node->child_count; i > 0; i--)
			stack[depth++] = node->first_child + i - 1;
	}
	if (archive_write_close(writer.archive) != ARCHIVE_OK)
		return draft_check(out, err) ?: flatten_failed(writer.archive, err);
	return 0;
}
