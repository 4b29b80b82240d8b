#include "images/guest/init/tools/files.h"

#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"

#define STEP (256 * KIB)

/* Gives the number of bytes, which is below `most` only at the end of the input. */
static int64_t copy(int from, int to, uint64_t most)
{
	autofree char *data = xcalloc(STEP, 1);
	uint64_t done = 0;

	while (done < most) {
		ssize_t count = read(from, data, MIN(most - done, STEP));

		if (count < 0 || file_write_all(to, data, count) < 0)
			return -1;
		if (count == 0)
			break;
		done += count;
	}
	return (int64_t)done;
}

/* A FIFO or a device might never end. */
static int check_regular(const struct stat *status)
{
	errno = S_ISDIR(status->st_mode) ? EISDIR : ENXIO;
	return S_ISREG(status->st_mode) ? 0 : -1;
}

int files_read(char **args, struct error *err)
{
	autoclose int fd = open(args[0], O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	const off_t offset = strtoll(args[1], NULL, 10);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || check_regular(&status) < 0 ||
	    (offset > 0 && lseek(fd, offset, SEEK_SET) < 0) ||
	    copy(fd, STDOUT_FILENO, strtoull(args[2], NULL, 10)) < 0)
		return error_sys(err, "cannot read %s", args[0]);
	return 0;
}

static int fill(int fd, uint64_t size, const struct stat *old, const char *mode)
{
	const int64_t count = copy(STDIN_FILENO, fd, size);

	if (count < 0)
		return -1;
	errno = EPIPE;
	if ((uint64_t)count != size)
		return -1;
	/* Only root can give a file away. For anyone else it becomes their own. */
	if (old && fchown(fd, old->st_uid, old->st_gid) < 0 && errno != EPERM)
		return -1;
	if (!streq(mode, "-"))
		return fchmod(fd, strtoul(mode, NULL, 8));
	return old ? fchmod(fd, old->st_mode & 07777) : 0;
}

/* A reader sees the old file or the whole new one. A link is followed, and stays. */
int files_write(char **args, struct error *err)
{
	autofree char *path = realpath(args[0], NULL) ?: xstrdup(args[0]);
	autofree char *copied = xstrdup(path);
	const char *folder = dirname(copied);
	autofree char *draft = xasprintf("%s/.sandboxd-write-%d", folder, getpid());
	struct stat old;
	const bool exists = stat(path, &old) == 0;

	if (exists && (check_regular(&old) < 0 || access(path, W_OK) < 0))
		return error_sys(err, "cannot write %s", args[0]);

	autoclose int made = exists ? -1 : file_make_folder(AT_FDCWD, folder, 0777, err);
	if (!exists && made < 0)
		return made;

	/* Where a file can start with no name, a kill leaves nothing behind. */
	autoclose int fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
	const bool named = fd < 0;
	if (named)
		fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);

	autofree char *self = xasprintf("/proc/self/fd/%d", fd);
	if (fd >= 0 && fill(fd, strtoull(args[1], NULL, 10), exists ? &old : NULL, args[2]) == 0 &&
	    (named || linkat(AT_FDCWD, self, AT_FDCWD, draft, AT_SYMLINK_FOLLOW) == 0) &&
	    rename(draft, path) == 0)
		return 0;
	error_sys(err, "cannot write %s", args[0]);
	unlink(draft);
	return -err->code;
}
