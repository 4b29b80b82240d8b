#include "common/parcel.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>

#define MAGIC "sbparcel"

/* Numbers are little-endian. */
struct signature {
	char magic[8];
	uint32_t version;
};

/* The path follows, with no NUL, and then `size` bytes. */
struct record {
	uint16_t kind;
	uint16_t mode;
	uint32_t path_length;
	uint64_t size;
	uint64_t mtime;
};

_Static_assert(sizeof(struct signature) == 12 && sizeof(struct record) == 24, "no padding");

static int rank(char c)
{
	return c == '\0' ? 0 : c == '/' ? 1 : (unsigned char)c + 1;
}

int parcel_compare(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return rank(*a) - rank(*b);
}

bool parcel_within(const char *path, const char *folder)
{
	const char *rest = after_prefix(path, folder);

	return rest && (!*folder || !*rest || *rest == '/');
}

bool parcel_is_folder(enum parcel_kind kind)
{
	return kind == PARCEL_FOLDER || kind == PARCEL_REPLACE || kind == PARCEL_CONTENTS;
}

static int check_path(const char *path, struct error *err)
{
	const char *name = path;

	if (strlen(path) > PARCEL_MAX_PATH)
		return error_set(err, ENAMETOOLONG, "%s is longer than the limit of %d bytes", path,
				 PARCEL_MAX_PATH);
	for (int depth = 1; depth <= PARCEL_MAX_DEPTH; depth++) {
		size_t length = strcspn(name, "/");

		if (length > NAME_MAX || (length <= 2 && strspn(name, ".") == length))
			return error_set(err, EBADMSG, "the archive holds the unsafe path \"%s\"",
					 path);
		if (!name[length])
			return 0;
		name += length + 1;
	}
	return error_set(err, ENAMETOOLONG, "%s is deeper than the limit of %d folders", path,
			 PARCEL_MAX_DEPTH);
}

static int read_bytes(struct parcel_reader *reader, void *data, size_t size, struct error *err)
{
	reader->offset += size;
	if (fread(data, 1, size, reader->in) == size)
		return 0;
	if (ferror(reader->in))
		return error_sys(err, "cannot read the archive");
	return error_set(err, EBADMSG, "the archive is cut short");
}

static int read_text(struct parcel_reader *reader, char *text, uint64_t length, struct error *err)
{
	if (length == 0 || length > PARCEL_MAX_PATH)
		return error_set(err, EBADMSG, "a path in the archive is not 1 to %d bytes long",
				 PARCEL_MAX_PATH);
	reader->names += length;
	if (reader->names > PARCEL_MAX_NAMES)
		return error_set(err, EFBIG,
				 "the archive's paths exceed the limit of %" PRIu64 " MiB in all",
				 PARCEL_MAX_NAMES / MIB);
	if (read_bytes(reader, text, length, err) < 0)
		return -err->code;
	text[length] = '\0';
	if (strlen(text) != length)
		return error_set(err, EBADMSG, "a path in the archive holds a NUL");
	return 0;
}

static int read_signature(struct parcel_reader *reader, struct error *err)
{
	struct signature signature;

	if (read_bytes(reader, &signature, sizeof signature, err) < 0)
		return -err->code;
	if (memcmp(signature.magic, MAGIC, sizeof signature.magic) != 0)
		return error_set(err, EBADMSG, "this is not a sandboxd archive");
	if (le32toh(signature.version) == PARCEL_VERSION)
		return 0;
	error_set(err, ENOTSUP, "the archive has version %u, and this release reads version %d",
		  le32toh(signature.version), PARCEL_VERSION);
	return error_hint(err, "use the release of sandboxd that made the sandbox");
}

/* In tree order, an entry's folder is the entry before it or one of that entry's folders. */
static int read_path(struct parcel_reader *reader, uint32_t length, struct error *err)
{
	char path[PARCEL_MAX_PATH + 1];

	if (read_text(reader, path, length, err) < 0 || check_path(path, err) < 0)
		return -err->code;
	if (parcel_compare(reader->path, path) >= 0)
		return error_set(err, EBADMSG, "the archive holds %s twice or out of order", path);

	const char *slash = strrchr(path, '/');
	size_t parent = slash ? slash - path : 0;
	if (slash && (strncmp(reader->path, path, parent) != 0 ||
		      !(reader->path[parent] ? reader->path[parent] == '/' : reader->in_folder)))
		return error_set(err, EBADMSG, "the archive holds %s but not its folder", path);
	memcpy(reader->path, path, length + 1);
	return 0;
}

int parcel_next(struct parcel_reader *reader, struct parcel_entry *out, struct error *err)
{
	struct record record;

	if (reader->offset == 0 && read_signature(reader, err) < 0)
		return -err->code;
	if (reader->unread && fseeko(reader->in, (off_t)reader->unread, SEEK_CUR) < 0)
		return error_sys(err, "cannot read the archive");
	reader->offset += reader->unread;
	reader->unread = 0;
	if (read_bytes(reader, &record, sizeof record, err) < 0)
		return -err->code;

	*out = (struct parcel_entry){ le16toh(record.kind), le16toh(record.mode),
				      le64toh(record.size), (int64_t)le64toh(record.mtime),
				      reader->path };
	if (out->kind < PARCEL_FILE || out->kind > PARCEL_END || out->mode & ~ALLPERMS ||
	    (out->size && out->kind != PARCEL_FILE && out->kind != PARCEL_LINK))
		return error_set(err, EBADMSG, "the archive holds a malformed record");
	if (out->kind == PARCEL_END)
		return 0;
	if (++reader->entries > PARCEL_MAX_ENTRIES)
		return error_set(err, EFBIG, "the archive exceeds the limit of %d entries",
				 PARCEL_MAX_ENTRIES);
	if (__builtin_add_overflow(reader->bytes, out->size, &reader->bytes) ||
	    reader->bytes > MIN(reader->limit, INT64_MAX))
		return error_set(err, EFBIG, "the archive exceeds the limit of %" PRIu64 " bytes",
				 reader->limit);
	if (read_path(reader, le32toh(record.path_length), err) < 0 ||
	    (out->kind == PARCEL_LINK && read_text(reader, reader->target, out->size, err) < 0))
		return -err->code;
	reader->in_folder = parcel_is_folder(out->kind);
	reader->unread = out->kind == PARCEL_FILE ? out->size : 0;
	return 1;
}

int parcel_copy(struct parcel_reader *reader, FILE *out, struct error *err)
{
	static char chunk[64 * KIB];

	while (reader->unread) {
		size_t size = MIN(reader->unread, sizeof chunk);

		if (read_bytes(reader, chunk, size, err) < 0 ||
		    parcel_write(out, chunk, size, err) < 0)
			return -err->code;
		reader->unread -= size;
	}
	return 0;
}

int parcel_write(FILE *out, const void *data, size_t size, struct error *err)
{
	return fwrite(data, 1, size, out) == size ? 0 : error_sys(err, "cannot write");
}

int parcel_begin(FILE *out, struct error *err)
{
	const struct signature signature = { MAGIC, htole32(PARCEL_VERSION) };

	return parcel_write(out, &signature, sizeof signature, err);
}

int parcel_put(FILE *out, const struct parcel_entry *entry, struct error *err)
{
	size_t length = strlen(entry->path);
	const struct record record = { htole16(entry->kind), htole16(entry->mode & ALLPERMS),
				       htole32(length), htole64(entry->size),
				       htole64(entry->mtime) };

	if ((entry->kind != PARCEL_END && check_path(entry->path, err) < 0) ||
	    parcel_write(out, &record, sizeof record, err) < 0)
		return -err->code;
	return parcel_write(out, entry->path, length, err);
}

int parcel_end(FILE *out, struct error *err)
{
	if (parcel_put(out, &(struct parcel_entry){ .kind = PARCEL_END, .path = "" }, err) < 0)
		return -err->code;
	return fflush(out) == 0 ? 0 : error_sys(err, "cannot write");
}

void parcel_close(FILE **stream)
{
	int saved = errno;

	if (*stream)
		fclose(take(*stream));
	errno = saved;
}
