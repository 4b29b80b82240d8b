#include "images/guest/init/tools/layer.h"

#include <inttypes.h>
#include <linux/limits.h>
#include <search.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <tar.h>

#include "common/parcel.h"
#include "common/strv.h"

#define RECORD 512
#define WHITEOUT ".wh."
#define OPAQUE ".wh..opq" /* as the name of a whiteout */
#define PAX_HEADER 'x'

struct layer {
	int merged;
	char **left_out;
	void *linked; /* of struct linked, for tsearch */
};

/* The first name of a file that has several. */
struct linked {
	dev_t device;
	ino_t inode;
	char path[];
};

/* One file, by its folder and name. */
struct item {
	int dir;
	const char *name, *path;
	struct stat status;
};

static int pad(uint64_t size, struct error *err)
{
	static const char zeros[RECORD];

	return parcel_write(stdout, zeros, -size % RECORD, err);
}

/* Everything that may not fit its field is in the pax header before this one. */
static int put_record(char type, const struct stat *status, size_t size, struct error *err)
{
	char record[RECORD] = "x";
	unsigned sum = 0;

	snprintf(record + 100, 8, "%07o", status->st_mode & ALLPERMS);
	snprintf(record + 124, 12, "%011o", (unsigned)size);
	memset(record + 148, ' ', 8);
	record[156] = type;
	/* libarchive takes a link with no name here for no link. */
	record[157] = type == LNKTYPE || type == SYMTYPE ? 'x' : '\0';
	memcpy(record + 257, TMAGIC "\0" TVERSION, TMAGLEN + TVERSLEN);
	snprintf(record + 329, 8, "%07o", major(status->st_rdev) & 07777);
	snprintf(record + 337, 8, "%07o", minor(status->st_rdev) & 03777777);
	for (size_t i = 0; i < sizeof record; i++)
		sum += (unsigned char)record[i];
	snprintf(record + 148, 7, "%06o", sum & 0777777);
	return parcel_write(stdout, record, sizeof record, err);
}

/* A field starts with its own length, digits included. */
static void add_field(struct buf *fields, const char *key, const void *value, size_t size)
{
	size_t rest = strlen(key) + size + strlen(" =\n"), length = rest;

	while (length != rest + snprintf(NULL, 0, "%zu", length))
		length++;
	buf_printf(fields, "%zu %s=", length, key);
	buf_add(fields, value, size);
	buf_add_text(fields, "\n");
}

static void add_number(struct buf *fields, const char *key, uint64_t number)
{
	autofree char *text = xasprintf("%" PRIu64, number);

	add_field(fields, key, text, strlen(text));
}

static int put_header(struct buf *fields, const char *path, char type, const struct stat *status,
		      struct error *err)
{
	autofree char *name = xasprintf("./%s", path);

	add_field(fields, "path", name, strlen(name));
	add_number(fields, "uid", status->st_uid);
	add_number(fields, "gid", status->st_gid);
	add_number(fields, "size", type == REGTYPE ? status->st_size : 0);
	return put_record(PAX_HEADER, status, fields->length, err)
		       ?: parcel_write(stdout, fields->data, fields->length, err)
		       ?: pad(fields->length, err) ?: put_record(type, status, 0, err);
}

static int put_whiteout(const char *folder, size_t length, const char *name, struct error *err)
{
	autofree char *path = xasprintf("%.*s/" WHITEOUT "%s", (int)length, folder, name);
	autobuf struct buf fields = { 0 };

	return put_header(&fields, path, REGTYPE, &(struct stat){ 0 }, err);
}

static int add_xattrs(const struct item *item, struct buf *fields, struct error *err)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	autofree char *path = xasprintf("/proc/self/fd/%d/%s", item->dir, item->name);
	ssize_t length = llistxattr(path, names, sizeof names);

	for (const char *name = names; name < names + MAX(length, 0); name += strlen(name) + 1) {
		autofree char *key = xasprintf("SCHILY.xattr.%s", name);
		ssize_t size = lgetxattr(path, name, value, sizeof value);

		if (size < 0)
			length = -1;
		else if (!after_prefix(name, "trusted.overlay."))
			add_field(fields, key, value, size);
	}
	return length < 0 ? error_sys(err, "cannot read the attributes of /%s", item->path) : 0;
}

static int put_contents(const struct item *item, struct error *err)
{
	static char chunk[64 * KIB];
	autoclose int fd =
		openat(item->dir, item->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	for (uint64_t left = item->status.st_size; left > 0;) {
		ssize_t count = fd < 0 ? -1 : file_read_full(fd, chunk, MIN(left, sizeof chunk));

		if (count < 0)
			return error_sys(err, "cannot read /%s", item->path);
		if (count == 0)
			return error_set(err, EAGAIN, "/%s shrank while it was read", item->path);
		if (parcel_write(stdout, chunk, count, err) < 0)
			return -err->code;
		left -= count;
	}
	return pad(item->status.st_size, err);
}

static int compare_linked(const void *left, const void *right)
{
	const struct linked *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

/* NULL if this is the first. */
static const char *first_name(struct layer *layer, const struct item *item)
{
	if (S_ISDIR(item->status.st_mode) || item->status.st_nlink < 2)
		return NULL;

	struct linked *key = xcalloc(1, sizeof *key + strlen(item->path) + 1);
	key->device = item->status.st_dev;
	key->inode = item->status.st_ino;
	memcpy(key->path, item->path, strlen(item->path));

	struct linked **found = tsearch(key, &layer->linked, compare_linked);
	if (!found)
		abort();
	if (*found == key)
		return NULL;
	free(key);
	return (*found)->path;
}

static int put_item(struct layer *layer, const struct item *item, struct error *err)
{
	static const char types[] = {
		[DT_REG] = REGTYPE, [DT_DIR] = DIRTYPE, [DT_LNK] = SYMTYPE,
		[DT_CHR] = CHRTYPE, [DT_BLK] = BLKTYPE, [DT_FIFO] = FIFOTYPE
	};
	static char target[PATH_MAX];
	const char *first = first_name(layer, item);
	char type = (char)(first ? LNKTYPE : types[IFTODT(item->status.st_mode)]);
	ssize_t length =
		type == SYMTYPE ? readlinkat(item->dir, item->name, target, sizeof target) : 0;
	autobuf struct buf fields = { 0 };

	if (length < 0)
		return error_sys(err, "cannot read /%s", item->path);
	if (first || length)
		add_field(&fields, "linkpath", first ?: target,
			  first ? strlen(first) : (size_t)length);
	if (add_xattrs(item, &fields, err) < 0 ||
	    put_header(&fields, item->path, type, &item->status, err) < 0)
		return -err->code;
	return type == REGTYPE ? put_contents(item, err) : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a path is shorter than PATH_MAX. */
static int put_tree(struct layer *layer, int dir, const char *name, const char *path,
		    struct error *err)
{
	struct item item = { dir, name, path };
	autostrv char **children = NULL;
	char opaque = 0;

	if (strlen(path) >= PATH_MAX || after_prefix(name, WHITEOUT))
		return error_set(err, EINVAL, "a layer cannot hold the path /%.200s", path);
	if (fstatat(dir, name, &item.status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "cannot read /%s", path);
	if (S_ISSOCK(item.status.st_mode) || strv_contains(layer->left_out, path))
		return 0;
	if (S_ISCHR(item.status.st_mode) && item.status.st_rdev == 0)
		return put_whiteout(path, strlen(path) - strlen(name), name, err);
	if (put_item(layer, &item, err) < 0)
		return -err->code;
	if (!S_ISDIR(item.status.st_mode))
		return 0;

	autoclose int folder = parcel_open(dir, name, O_RDONLY | O_DIRECTORY);
	/* A renamed folder leaves its files in the lower layer, under their old names. */
	bool renamed = fgetxattr(folder, "trusted.overlay.redirect", NULL, 0) >= 0;
	if (renamed) {
		close(folder);
		folder = parcel_open(layer->merged, path, O_RDONLY | O_DIRECTORY);
	}
	if (folder < 0)
		return error_sys(err, "cannot read /%s", path);
	if ((renamed ||
	     (fgetxattr(folder, "trusted.overlay.opaque", &opaque, 1) == 1 && opaque == 'y')) &&
	    put_whiteout(path, strlen(path), OPAQUE, err) < 0)
		return -err->code;
	if (parcel_list(folder, &children, err) < 0)
		return -err->code;
	STRV_FOREACH(child, children) {
		autofree char *below = xasprintf("%s%s%s", path, *path ? "/" : "", *child);

		if (put_tree(layer, folder, *child, below, err) < 0)
			return -err->code;
	}
	return 0;
}

int layer_write(char **args, struct error *err)
{
	static const char end[2 * RECORD];
	autoclose int upper = open(args[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
	autoclose int merged = upper < 0 ? -1 : open(args[1], O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct layer layer = { merged, args + 2 };

	if (merged < 0)
		return error_sys(err, "cannot open %s", args[upper >= 0]);

	int result =
		put_tree(&layer, upper, ".", "", err) ?: parcel_write(stdout, end, sizeof end, err);
	tdestroy(layer.linked, free);
	return result == 0 && fflush(stdout) != 0 ? error_sys(err, "cannot write") : result;
}
