#include "common/file.h"

#include <libgen.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

int file_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = write(fd, (const char *)data + done, size - done);

		if (count >= 0)
			done += count;
		else if (errno == EAGAIN)
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

ssize_t file_read_full(int fd, void *data, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t count = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));

		if (count < 0)
			return -errno;
		if (count == 0)
			break;
		done += count;
	}
	return done;
}

int file_read_fd(int fd, size_t limit, struct buf *out)
{
	const size_t step = 16 * KIB;

	for (size_t total = 0; total <= limit;) {
		ssize_t count = file_read_full(fd, buf_reserve(out, step), step);

		if (count < 0)
			return count;
		buf_commit(out, count);
		total += count;
		if ((size_t)count < step && total <= limit)
			return 0;
	}
	errno = EFBIG;
	return -EFBIG;
}

int file_read(int dir, const char *path, size_t limit, struct buf *out, struct error *err)
{
	autoclose int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd >= 0 && file_read_fd(fd, limit, out) == 0)
		return 0;
	if (errno == EFBIG)
		return error_set(err, EFBIG, "%s is larger than the limit of %zu bytes", path,
				 limit);
	return error_sys(err, "cannot read %s", path);
}

int file_printf(int dir, const char *path, const char *format, ...)
{
	autoclose int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
	va_list args;

	if (fd < 0)
		return -errno;
	va_start(args, format);
	int length = vdprintf(fd, format, args);
	va_end(args);
	return length < 0 ? -errno : 0;
}

int file_sync_parent(int dir, const char *path)
{
	autofree char *copy = xstrdup(path);
	autoclose int parent = openat(dir, dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return parent < 0 || fsync(parent) < 0 ? -errno : 0;
}

int file_replace(int dir, const char *path, const void *data, size_t size,
		 enum file_durability durability, struct error *err)
{
	bool durable = durability == FILE_DURABLE;
	autofree char *draft = xasprintf("%s.%d.new", path, gettid());
	autoclose int fd =
		openat(dir, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (fd < 0 || file_write_all(fd, data, size) < 0 || (durable && fdatasync(fd) < 0) ||
	    renameat(dir, draft, dir, path) < 0 || (durable && file_sync_parent(dir, path) < 0)) {
		int result = error_sys(err, "cannot write %s", path);

		unlinkat(dir, draft, 0);
		return result;
	}
	return 0;
}

int file_make_folder(int dir, const char *path, mode_t mode, struct error *err)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	int fd = openat(dir, path, flags);

	if (fd < 0 && errno == ENOENT && *path) {
		autofree char *prefix = xasprintf("%s/", path);

		for (char *slash = prefix; (slash = strchr(slash + 1, '/'));) {
			*slash = '\0';
			if (mkdirat(dir, prefix, mode) < 0 && errno != EEXIST)
				return error_sys(err, "cannot create the folder %s", prefix);
			*slash = '/';
		}
		fd = openat(dir, path, flags);
	}
	return fd < 0 ? error_sys(err, "cannot open the folder %s", path) : fd;
}

/* NOLINTNEXTLINE(misc-no-recursion): only our own state is removed, and it is shallow. */
int file_remove_tree(int dir, const char *path)
{
	if (unlinkat(dir, path, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR)
		return -errno;

	autodir DIR *listing = file_list(dir, path);
	if (!listing)
		return errno == ENOENT ? 0 : -errno;
	for (const struct dirent *entry; (entry = file_next(listing));)
		if (file_remove_tree(dirfd(listing), entry->d_name) < 0)
			return -errno;
	return unlinkat(dir, path, AT_REMOVEDIR) == 0 || errno == ENOENT ? 0 : -errno;
}

DIR *file_list(int dir, const char *path)
{
	int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (!listing)
		close_fd(&fd);
	return listing;
}

struct dirent *file_next(DIR *listing)
{
	struct dirent *entry;

	do
		entry = readdir(listing);
	while (entry && (streq(entry->d_name, ".") || streq(entry->d_name, "..")));
	return entry;
}

int file_set_blocking(int fd, bool blocking)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 ||
	    fcntl(fd, F_SETFL, blocking ? flags & ~O_NONBLOCK : flags | O_NONBLOCK) < 0)
		return -errno;
	return 0;
}

void file_close_all(struct buf *fds)
{
	for (int fd; fds->length >= sizeof fd; buf_drop(fds, sizeof fd)) {
		memcpy(&fd, fds->data, sizeof fd);
		close_fd(&fd);
	}
	buf_free(fds);
}
