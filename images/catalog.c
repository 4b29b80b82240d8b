#include "images/catalog.h"

#include <sys/mman.h>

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
