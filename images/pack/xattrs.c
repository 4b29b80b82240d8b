#include "images/pack/xattrs.h"

#include <endian.h>
#include <linux/limits.h>

#include "common/units.h"
#include "images/pack/limit.h"

/* Followed by the name less its prefix, the value, and padding to four bytes. */
struct entry {
	uint8_t name_length, prefix;
	uint16_t value_size;
};

enum {
	DROPPED,
	USER,
	ACL_ACCESS,
	ACL_DEFAULT,
	TRUSTED,
	SECURITY = 6
};

/* The first match counts. A name that does not end in a dot must match whole. */
static const struct {
	const char *name;
	uint8_t prefix;
} prefixes[] = {
	{ "trusted.overlay.", DROPPED }, /* would steer the guest's overlayfs */
	{ "security.selinux", DROPPED }, /* a label of the host that packed the file */
	{ "user.", USER },
	{ "system.posix_acl_access", ACL_ACCESS },
	{ "system.posix_acl_default", ACL_DEFAULT },
	{ "trusted.", TRUSTED },
	{ "security.", SECURITY },
};

void xattrs_free(struct xattrs *xattrs)
{
	buf_free(&xattrs->entries);
}

static uint8_t split_name(const char *name, const char **rest)
{
	for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
		*rest = after_prefix(name, prefixes[i].name);
		if (*rest && ((*rest)[-1] == '.') == (**rest != '\0'))
			return prefixes[i].prefix;
	}
	return DROPPED;
}

static size_t entry_size(const struct entry *entry)
{
	return roundup(sizeof *entry + entry->name_length + le16toh(entry->value_size), 4);
}

int xattrs_add(struct xattrs *xattrs, struct inode *inode, const char *name, const void *value,
	       size_t size, struct error *err)
{
	struct buf *entries = &xattrs->entries;
	const char *rest;
	uint8_t prefix = split_name(name, &rest);

	/* Linux allows user attributes on nothing else, so the guest could not copy the file up. */
	if (prefix == DROPPED || (prefix == USER && !S_ISREG(inode->mode) && !S_ISDIR(inode->mode)))
		return 0;
	if (strlen(name) > XATTR_NAME_MAX || size > UINT16_MAX)
		return error_set(err, EINVAL,
				 "the attribute %s is over the limit of %d bytes for a name or %d "
				 "for a value",
				 name, XATTR_NAME_MAX, UINT16_MAX);

	struct entry entry = { strlen(rest), prefix, htole16(size) };
	size_t at = 0, room = entry_size(&entry);

	while (at < entries->length) {
		const struct entry *other = (const struct entry *)(entries->data + at);
		int order = prefix - other->prefix
				    ?: entry.name_length - other->name_length
				    ?: memcmp(rest, other + 1, entry.name_length);

		if (order == 0) /* bsdtar writes each attribute in two ways */
			return 0;
		if (order < 0)
			break;
		at += entry_size(other);
	}
	if (entries->length + room > LIMIT_XATTRS)
		return error_set(err, EFBIG, "its attributes take more than the limit of %s",
				 units_size(LIMIT_XATTRS).text);

	buf_reserve(entries, room);
	char *out = entries->data + at;
	memmove(out + room, out, entries->length - at);
	memset(out, 0, room);
	out = mempcpy(mempcpy(out, &entry, sizeof entry), rest, entry.name_length);
	if (size)
		memcpy(out, value, size);
	buf_commit(entries, room);

	inode->xattrs = entries->data;
	inode->xattrs_size = entries->length;
	return 0;
}

void xattrs_visit(const struct inode *inode,
		  void (*visit)(void *context, const char *name, const void *value, size_t size),
		  void *context)
{
	for (size_t at = 0; at < inode->xattrs_size;) {
		const struct entry *entry = (const struct entry *)(inode->xattrs + at);
		const char *rest = (const char *)(entry + 1);

		for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
			if (prefixes[i].prefix != entry->prefix)
				continue;

			autofree char *name =
				xasprintf("%s%.*s", prefixes[i].name, entry->name_length, rest);
			visit(context, name, rest + entry->name_length, le16toh(entry->value_size));
		}
		at += entry_size(entry);
	}
}
