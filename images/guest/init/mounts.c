#include "images/guest/init/mounts.h"

#include <libgen.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/file.h"
#include "common/mount_options.h"
#include "images/guest/init/attach.h"

#define MAX_COPY_DEPTH 64

int mounts_make_folder(const char *path)
{
	struct stat status;
	struct error err;

	/* On a live root, each mkdir is a request to the host, even for a folder that is there. */
	if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
		return 0;

	autoclose int fd = file_make_folder(AT_FDCWD, path, 0755, &err);
	errno = fd < 0 ? -fd : 0;
	return fd < 0 ? -1 : 0;
}

static int copy_folder(int from, int to, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): to MAX_COPY_DEPTH */
static int copy_content(int from, int to, const char *name, mode_t type, int depth)
{
	char target[PATH_MAX] = "";

	if (S_ISLNK(type))
		return readlinkat(from, name, target, sizeof target - 1) < 0
			       ? -1
			       : symlinkat(target, to, name);
	if ((S_ISDIR(type) ? mkdirat(to, name, 0700) : mknodat(to, name, S_IFREG | 0600, 0)) < 0)
		return -1;

	autoclose int source = openat(from, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	autoclose int copy = openat(to, name, (S_ISDIR(type) ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
	if (source < 0 || copy < 0)
		return -1;
	if (S_ISDIR(type))
		return copy_folder(source, copy, depth + 1);

	ssize_t count;
	while ((count = sendfile(copy, source, NULL, GIB)) > 0)
		;
	return (int)count;
}

/* Folders, files and links, with their owners and modes. */
/* NOLINTNEXTLINE(misc-no-recursion): to MAX_COPY_DEPTH */
static int copy_folder(int from, int to, int depth)
{
	autodir DIR *listing = depth < MAX_COPY_DEPTH ? file_list(from, ".") : NULL;
	struct stat status;

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		const char *name = entry->d_name;

		if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			return -1;
		if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) &&
		    !S_ISLNK(status.st_mode))
			continue;
		if (copy_content(from, to, name, status.st_mode, depth) < 0 ||
		    fchownat(to, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0 ||
		    (!S_ISLNK(status.st_mode) &&
		     fchmodat(to, name, status.st_mode & ALLPERMS, 0) < 0))
			return -1;
	}
	return listing ? 0 : -1;
}

static int add_filled_tmpfs(const char *source, const char *target, unsigned long flags,
			    const char *data)
{
	autoclose int beneath = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (beneath < 0 || mount(source, target, "tmpfs", flags & ~MS_RDONLY, data) < 0)
		return -1;

	autoclose int above = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (copy_folder(beneath, above, 0) < 0)
		return -1;
	return flags & MS_RDONLY ? mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | flags, NULL)
				 : 0;
}

/* `numbers` is the mode in octal, then the major and minor numbers, the uid and the gid. */
static int add_device(const char *target, char *numbers)
{
	autofree char *copy = xstrdup(target);
	mode_t mode = strtoul(numbers, &numbers, 8);
	unsigned rest[4];

	for (size_t i = 0; i < ARRAY_LEN(rest); i++)
		rest[i] = strtoul(numbers, &numbers, 10);
	if (mounts_make_folder(dirname(copy)) < 0 ||
	    (mknod(target, mode, makedev(rest[0], rest[1])) < 0 && errno != EEXIST))
		return -1;
	return chown(target, rest[2], rest[3]);
}

/*
 * Init makes the terminals, so the workload must see init's instance. It is copied only now, since
 * the kernel lists mounts in the order that they were made.
 */
static int add_terminals(int terminals, const char *target, unsigned long flags)
{
	autoclose int copy =
		open_tree(terminals, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (copy < 0 || move_mount(copy, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return -1;
	return flags ? mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | flags, NULL) : 0;
}

int mounts_add(char *field, int terminals)
{
	const char *target = field;
	char *type = strchr(field, '\0') + 1;
	char *source = strchr(type, '\0') + 1;
	autobuf struct buf data = { 0 };
	struct mount_options options = mount_options_split(strchr(source, '\0') + 1, &data);

	if (streq(type, "device"))
		return add_device(target, source);
	if (streq(type, "bind"))
		return attach_one(target, options.flags);
	if (mounts_make_folder(target) < 0)
		return -1;
	if (streq(type, "devpts"))
		return add_terminals(terminals, target, options.flags);
	if (streq(type, "cgroup"))
		return mount(source, target, "cgroup2", options.flags, NULL);
	if (streq(type, "tmpfs") && options.copies_up)
		return add_filled_tmpfs(source, target, options.flags, buf_text(&data));
	return mount(source, target, type, options.flags, buf_text(&data));
}
