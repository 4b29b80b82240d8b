#include "images/catalog.h"

#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>

int catalog_map(const struct blobs *blobs, struct catalog *out, struct error *err)
{
	const struct blob *blob = blobs->count ? &blobs->at[blobs->count - 1] : NULL;
	struct catalog_header header;

	if (!blob || !streq(blob->kind, BLOB_CATALOG) ||
	    pread(blob->fd, &header, sizeof header, 0) != sizeof header)
		return error_set(err, EBADMSG, "it has no catalog");
	if (header.version != CATALOG_VERSION) {
		error_set(err, EPROTONOSUPPORT,
			  "its catalog has format version %llu, and this release reads %d",
			  (unsigned long long)header.version, CATALOG_VERSION);
		return error_hint(err, "use the release that wrote it, or a later one");
	}
	if (header.count == 0 ||
	    header.count > (blob->size - sizeof header) / sizeof(struct catalog_entry))
		return error_set(err, EBADMSG, "its catalog is damaged");

	struct catalog_header *start = mmap(NULL, blob->size, PROT_READ, MAP_PRIVATE, blob->fd, 0);
	if (start == MAP_FAILED)
		return error_sys(err, "cannot read its catalog");

	const struct catalog_entry *entries = (const struct catalog_entry *)(start + 1);
	*out = (struct catalog){ entries, header.count, (const char *)(entries + header.count),
				 start, blob->size };
	return 0;
}

void catalog_unmap(struct catalog *catalog)
{
	if (catalog->mapping)
		munmap(catalog->mapping, catalog->size);
	*catalog = (struct catalog){ 0 };
}

static size_t room_from(const struct catalog *catalog, uint32_t offset)
{
	const size_t size = catalog->size - (catalog->text - (const char *)catalog->mapping);

	return offset < size ? size - offset : 0;
}

static bool is_string(const struct catalog *catalog, uint32_t offset)
{
	const size_t room = MIN(room_from(catalog, offset), PATH_MAX);

	return room > 0 && memchr(catalog->text + offset, '\0', room);
}

static bool has_sound_content(const struct catalog *catalog, const struct catalog_entry *entry)
{
	if (!S_ISREG(entry->mode) && entry->flags & CATALOG_HOLES)
		return false;
	if (S_ISDIR(entry->mode))
		return entry->size == 0;
	if (S_ISLNK(entry->mode))
		return is_string(catalog, entry->extra) &&
		       strlen(catalog->text + entry->extra) == entry->size;
	if (!S_ISREG(entry->mode) || entry->size > INT64_MAX)
		return false;
	return !(entry->flags & CATALOG_HOLES) ||
	       (entry->extra % sizeof(uint32_t) == 0 &&
		content_chunk_count(entry->size) <=
			room_from(catalog, entry->extra) / sizeof(uint32_t));
}

/* An entry's folder is the entry before it, or one of that entry's folders. */
static bool has_sound_path(const struct catalog *catalog, const struct catalog_entry *entry)
{
	const char *path = catalog->text + entry->path;

	if (entry == catalog->entries)
		return !*path && S_ISDIR(entry->mode);

	const char *before = catalog->text + entry[-1].path, *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	if (!*name || streq(name, ".") || streq(name, "..") || catalog_compare(before, path) >= 0)
		return false;
	if (!slash)
		return true;

	const size_t length = slash - path;
	return length > 0 && strncmp(before, path, length) == 0 &&
	       (before[length] ? before[length] == '/' : S_ISDIR(entry[-1].mode));
}

int catalog_check(const struct catalog *catalog, size_t blob_count, struct error *err)
{
	for (size_t i = 0; i < catalog->count; i++) {
		const struct catalog_entry *entry = &catalog->entries[i];

		if (entry->blob >= blob_count || !is_string(catalog, entry->path) ||
		    !has_sound_path(catalog, entry) || !has_sound_content(catalog, entry))
			return error_set(err, EBADMSG, "its catalog is damaged at entry %zu", i);
	}
	return 0;
}

static int rank(char byte)
{
	return byte == '\0' ? 0 : byte == '/' ? 1 : (unsigned char)byte + 1;
}

int catalog_compare(const char *a, const char *b)
{
	while (*a && *a == *b) {
		a++;
		b++;
	}
	return rank(*a) - rank(*b);
}

struct content catalog_content(const struct catalog_entry *entry, const char *text)
{
	const void *chunks = entry->flags & CATALOG_HOLES ? text + entry->extra : NULL;

	return (struct content){ entry->size, chunks, entry->block, entry->blob };
}
