#include "common/parcel.h"

#include <libgen.h>

#include "common/strv.h"

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

int parcel_list(int folder, char ***names, struct error *err)
{
	autodir DIR *listing = file_list(folder, ".");
	size_t count = 0, capacity = 0;

	while (listing) {
		errno = 0;
		const struct dirent *entry = file_next(listing);

		if (count == capacity) {
			capacity = 2 * capacity + 16;
			*names = xreallocarray(*names, capacity + 1, sizeof **names);
		}
		(*names)[count] = entry ? xstrdup(entry->d_name) : NULL;
		if (!entry)
			break;
		count++;
	}
	if (!listing || errno)
		return error_sys(err, "cannot list a folder");
	qsort(*names, count, sizeof **names, compare_names);
	return 0;
}

static int put_file(FILE *out, int dir, const char *name, const char *path, struct error *err)
{
	static char chunk[64 * KIB];
	/* Without O_NONBLOCK, a file that has just become a FIFO would never open. */
	autoclose int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "cannot read %s", path);

	const struct parcel_entry entry = { PARCEL_FILE, status.st_mode, status.st_size,
					    status.st_mtime, path };
	if (parcel_put(out, &entry, err) < 0)
		return -err->code;
	for (uint64_t left = entry.size; left;) {
		ssize_t count = file_read_full(fd, chunk, MIN(left, sizeof chunk));

		if (count < 0)
			return error_sys(err, "cannot read %s", path);
		if (count == 0) {
			error_set(err, EAGAIN, "%s shrank while it was read", path);
			return error_hint(err, "try again when nothing is writing to it");
		}
		if (parcel_write(out, chunk, count, err) < 0)
			return -err->code;
		left -= count;
	}
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): parcel_put refuses a path beyond PARCEL_MAX_DEPTH. */
int parcel_put_tree(FILE *out, int dir, const char *name, const char *path, enum parcel_kind kind,
		    struct error *err)
{
	struct stat status;

	/* What was removed since its folder was listed is simply not there. */
	if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : error_sys(err, "cannot read %s", path);
	if (S_ISREG(status.st_mode))
		return put_file(out, dir, name, path, err);

	struct parcel_entry entry = { PARCEL_SPECIAL, status.st_mode, 0, status.st_mtime, path };
	if (S_ISLNK(status.st_mode)) {
		static char target[PARCEL_MAX_PATH];
		ssize_t length = readlinkat(dir, name, target, sizeof target);

		if (length < 0)
			return error_sys(err, "cannot read %s", path);
		entry.kind = PARCEL_LINK;
		entry.size = length;
		return parcel_put(out, &entry, err) ?: parcel_write(out, target, length, err);
	}
	if (!S_ISDIR(status.st_mode))
		return parcel_put(out, &entry, err);

	autoclose int folder = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	autostrv char **children = NULL;
	if (folder < 0)
		return error_sys(err, "cannot read %s", path);
	entry.kind = kind;
	if (parcel_put(out, &entry, err) < 0 || parcel_list(folder, &children, err) < 0)
		return -err->code;
	STRV_FOREACH(child, children) {
		autofree char *below = xasprintf("%s/%s", path, *child);

		if (parcel_put_tree(out, folder, *child, below, PARCEL_FOLDER, err) < 0)
			return -err->code;
	}
	return 0;
}

char *parcel_top_name(const char *source)
{
	autofree char *copy = xstrdup(source);
	const char *name = basename(copy);

	return streq(name, ".") || streq(name, "..") || streq(name, "/") ? NULL : xstrdup(name);
}

int parcel_pack(FILE *out, int dir, const char *name, const char *source, struct error *err)
{
	autofree char *top = parcel_top_name(source);
	struct stat status;

	if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return error_sys(err, "cannot copy %s", source);
	if (parcel_begin(out, err) < 0 ||
	    parcel_put_tree(out, dir, name, top ?: ".contents",
			    top ? PARCEL_FOLDER : PARCEL_CONTENTS, err) < 0)
		return -err->code;
	return parcel_end(out, err);
}
