#include "images/pack/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include "images/pack/erofs.h"
#include "images/pack/xattrs.h"

#define RECORD 512
#define WHITEOUT ".wh."
#define RESERVED ".wh..wh."
#define OPAQUE ".wh..wh..opq"

struct reader {
	struct pack *pack;
	struct stream *stream;
	struct tar_rules rules;
	struct archive *archive;
	struct error fault; /* of the stream, while libarchive is reading it */
	const char *piece;  /* the last that libarchive was given */
	size_t piece_size;
	uint64_t given;
	bool is_zip;
};

static la_ssize_t feed(UNUSED struct archive *archive, void *context, const void **data)
{
	static const char zeros[RECORD];
	struct reader *reader = context;
	ssize_t count = reader->fault.code ? -1 : stream_next(reader->stream, data, &reader->fault);

	if (count < 0)
		return ARCHIVE_FATAL;
	if (reader->given == 0)
		reader->is_zip = count >= 4 && memcmp(*data, "PK\3\4", 4) == 0;
	/* Engines accept a layer that is empty, or stops short of its last file's padding. */
	if (count == 0 && reader->rules.kind == TAR_LAYER &&
	    (reader->given % RECORD || !reader->given)) {
		*data = zeros;
		count = RECORD - reader->given % RECORD;
	}
	reader->piece = *data;
	reader->piece_size = count;
	reader->given += count;
	return count;
}

static int damaged(const struct reader *reader, const char *reason, struct error *err)
{
	if (reader->fault.code) {
		*err = reader->fault;
		return -err->code;
	}
	error_set(err, EINVAL, "the archive is truncated or damaged (%s)",
		  reason ?: archive_error_string(reader->archive) ?: "no reason given");
	return error_hint(err, "download or save it again");
}

static int not_tar(const struct reader *reader, struct error *err)
{
	if (reader->fault.code || reader->rules.kind == TAR_LAYER)
		return damaged(reader, "it is not a tar archive", err);
	error_set(err, EINVAL, "it is %s",
		  reader->is_zip  ? "a zip file, not a tar archive"
		  : reader->given ? "not a tar archive"
				  : "empty");
	if (reader->rules.folder)
		return error_hint(err, "leave out \"extract\", and unpack it with a command");
	return error_hint(err, "give a folder or a tarball of a root, an OCI layout, or the output "
			       "of docker save");
}

static int read_contents(const struct reader *reader, int64_t size, struct content *out,
			 struct error *err)
{
	if (pack_begin_file(reader->pack, size, err) < 0)
		return -err->code;
	for (;;) {
		const void *data;
		la_int64_t offset;
		size_t count;
		int result = archive_read_data_block(reader->archive, &data, &count, &offset);

		if (result == ARCHIVE_EOF)
			return pack_end_file(reader->pack, out, err);
		if (result != ARCHIVE_OK)
			return damaged(reader, NULL, err);
		if (pack_write(reader->pack, offset, data, count, err) < 0)
			return -err->code;
	}
}

static int add_inode(const struct reader *reader, const char *path, struct archive_entry *entry,
		     struct error *err)
{
	CLEANUP(xattrs_free) struct xattrs xattrs = { 0 };
	uint64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
	struct inode inode = {
		.mode = archive_entry_mode(entry) & (S_IFMT | ALLPERMS),
		.uid = uid,
		.gid = gid,
		.mtime = reader->rules.time ? *reader->rules.time : archive_entry_mtime(entry),
		.mtime_nsec = reader->rules.time ? 0 : archive_entry_mtime_nsec(entry),
	};
	const void *value;
	const char *name;
	size_t size;

	if (uid >= UINT32_MAX || gid >= UINT32_MAX)
		return error_set(err, EINVAL, "its owner or group is over the limit of %u",
				 UINT32_MAX - 1);
	switch (inode.mode & S_IFMT) {
	case S_IFREG:
		if (read_contents(reader, archive_entry_size(entry), &inode.content, err) < 0)
			return -err->code;
		break;
	case S_IFLNK:
		inode.target = archive_entry_symlink(entry) ?: "";
		break;
	case S_IFCHR:
	case S_IFBLK:
		if (!erofs_device(archive_entry_rdevmajor(entry), archive_entry_rdevminor(entry),
				  &inode.device))
			return error_set(err, EINVAL, "its device number is too large for Linux");
		break;
	case S_IFDIR:
	case S_IFIFO:
		break;
	default:
		return error_set(err, EINVAL, "it is of an unknown type");
	}

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
		if (xattrs_add(&xattrs, &inode, name, value, size, err) < 0)
			return -err->code;
	return tree_put(&reader->pack->tree, path, &inode, err);
}

static int add_entry(const struct reader *reader, const char *path, struct archive_entry *entry,
		     struct error *err)
{
	struct tree *tree = &reader->pack->tree;

	if (reader->rules.kind == TAR_LAYER && strstr(path, WHITEOUT)) {
		autofree char *folder = xstrdup(path);

		for (size_t end = strlen(folder); end > 0 && folder[end - 1] == '/';)
			folder[--end] = '\0';

		char *last = basename(folder);
		autofree char *name = xstrdup(last);
		const char *hidden = after_prefix(name, WHITEOUT);

		*last = '\0';
		if (streq(name, OPAQUE))
			return tree_hide(tree, folder, NULL, err);
		if (after_prefix(name, RESERVED)) /* the housekeeping of AUFS */
			return 0;
		if (hidden)
			return tree_hide(tree, folder, hidden, err);
	}

	const char *existing = archive_entry_hardlink(entry), *top = reader->rules.folder;
	autofree char *moved = top ? xasprintf("%s/%s", top, path) : NULL;
	autofree char *moved_existing = top && existing ? xasprintf("%s/%s", top, existing) : NULL;
	const struct inode *old = moved ? tree_find(tree, moved) : NULL;

	if (existing)
		return tree_link(tree, moved ?: path, moved_existing ?: existing, err);
	/* Unlike a layer, an archive that is put in a folder leaves a link such as /bin in place.
	 */
	if (old && S_ISDIR(old->mode) && archive_entry_filetype(entry) == AE_IFDIR)
		return 0;
	return add_inode(reader, moved ?: path, entry, err);
}

/* libarchive takes the end of input, or one blank header, for the end of the archive. */
static int read_end(struct reader *reader, struct error *err)
{
	uint64_t end = archive_filter_bytes(reader->archive, 0);
	bool strict = reader->rules.kind == TAR_ROOT;
	const void *data;

	if (strict && end == (uint64_t)archive_read_header_position(reader->archive))
		return damaged(reader, "its end marker is missing", err);
	for (size_t left = MIN(reader->given - end, reader->piece_size);;) {
		for (; strict && left > 0; left--)
			if (reader->piece[reader->piece_size - left])
				return damaged(reader, "data follows its end marker", err);

		la_ssize_t count = feed(NULL, reader, &data);
		if (count <= 0)
			return count < 0 ? damaged(reader, NULL, err) : 0;
		left = count;
	}
}

static int read_entries(struct reader *reader, struct error *err)
{
	archive_read_support_format_tar(reader->archive);
	if (archive_read_open(reader->archive, reader, NULL, feed, NULL) != ARCHIVE_OK)
		return not_tar(reader, err);
	for (;;) {
		struct archive_entry *entry;
		int result = archive_read_next_header(reader->archive, &entry);

		if (result == ARCHIVE_EOF)
			return read_end(reader, err);
		/* In the C locale, a name that is not ASCII gets this warning and keeps its bytes.
		 */
		if (result != ARCHIVE_OK &&
		    (result != ARCHIVE_WARN || archive_errno(reader->archive) != EILSEQ))
			return damaged(reader, NULL, err);

		const char *path = archive_entry_pathname(entry) ?: "";
		if (add_entry(reader, path, entry, err) < 0)
			return error_wrap(err, "%s", path);
	}
}

int tar_apply(struct pack *pack, struct stream *stream, const struct tar_rules *rules,
	      struct error *err)
{
	if (pack_begin_layer(pack, err) < 0)
		return -err->code;

	struct reader reader = { pack, stream, *rules, archive_read_new() };
	if (!reader.archive)
		abort();

	int result = read_entries(&reader, err);
	archive_read_free(reader.archive);
	return result < 0 ? result : pack_end_layer(pack, err);
}
