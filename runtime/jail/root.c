#include "runtime/jail/root.h"

#include <libgen.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/file.h"

static int make_empty_root(struct error *err)
{
	autoclose int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
	autoclose int root = -1;

	/* Our own root stays the host's until the pivot, so sources can still be looked up. */
	if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
	    (root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC)) < 0 ||
	    move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return error_sys(err, "cannot make an empty root");
	return take_fd(&root);
}

static int open_source(const struct jail_path *path, struct stat *status, struct error *err)
{
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC,
		.resolve = path->flags & JAIL_NO_LINKS ? RESOLVE_NO_SYMLINKS : 0,
	};
	autoclose int fd = (int)syscall(SYS_openat2, AT_FDCWD, path->source, &how, sizeof how);
	struct stat expected;

	if (fd < 0 || fstat(fd, status) < 0)
		return error_sys(err, "cannot open %s", path->source);
	if (path->same_as &&
	    (fstat(*path->same_as, &expected) < 0 || expected.st_dev != status->st_dev ||
	     expected.st_ino != status->st_ino))
		return error_set(err, EBADMSG, "%s was replaced after it was checked",
				 path->source);
	return take_fd(&fd);
}

static int bind_source(int source, unsigned flags, int root, const char *target)
{
	struct mount_attr attributes = {
		.attr_set = MOUNT_ATTR_NOSUID | (flags & JAIL_WRITE ? 0 : MOUNT_ATTR_RDONLY) |
			    (flags & JAIL_EXECUTE ? 0 : MOUNT_ATTR_NOEXEC) |
			    (flags & JAIL_DEVICE ? 0 : MOUNT_ATTR_NODEV) |
			    (flags & JAIL_NO_LINKS ? MOUNT_ATTR_NOSYMFOLLOW : 0),
	};
	autoclose int tree = open_tree(
		source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);

	if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
				      sizeof attributes) < 0)
		return -1;
	return move_mount(tree, "", root, target, MOVE_MOUNT_F_EMPTY_PATH);
}

/* Returns a descriptor for the path as the jail will see it. */
static int add_path(const struct jail *jail, const struct jail_path *path, int root,
		    struct error *err)
{
	const char *target = (path->target ?: path->source) + 1;
	struct stat status;
	autoclose int source = open_source(path, &status, err);

	if (source < 0)
		return source;

	autofree char *copy = xstrdup(target);
	bool is_folder = S_ISDIR(status.st_mode);
	autoclose int folder =
		file_make_folder(root, is_folder ? target : dirname(copy), 0755, err);
	if (folder < 0)
		return folder;

	/* The host's node belongs to a group that the jail's uid is not in, so it gets its own. */
	if (path->flags & JAIL_DEVICE && jail->uid && geteuid() == 0) {
		if (mknodat(root, target, S_IFCHR | 0600, status.st_rdev) < 0 ||
		    fchownat(root, target, jail->uid, jail->uid, 0) < 0)
			return error_sys(err, "cannot create /%s", target);
	} else if ((!is_folder && mknodat(root, target, S_IFREG | 0444, 0) < 0 &&
		    errno != EEXIST) ||
		   bind_source(source, path->flags, root, target) < 0) {
		return error_sys(err, "cannot bind %s", path->source);
	}

	int fd = openat(root, target, O_PATH | O_CLOEXEC);
	return fd < 0 ? error_sys(err, "cannot open /%s", target) : fd;
}

static unsigned access_of(unsigned flags)
{
	return LANDLOCK_READ | (flags & JAIL_WRITE ? LANDLOCK_WRITE : 0) |
	       (flags & JAIL_EXECUTE ? LANDLOCK_EXECUTE : 0) |
	       (flags & JAIL_SOCKETS ? LANDLOCK_SOCKETS : 0) |
	       (flags & JAIL_DEVICE ? LANDLOCK_WRITE | LANDLOCK_DEVICE : 0);
}

int root_replace(const struct jail *jail, struct landlock_path *rules, struct error *err)
{
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_sys(err, "cannot make mounts private");

	autoclose int root = make_empty_root(err);
	if (root < 0)
		return root;

	mode_t mask = umask(022);
	int count = 0;
	for (const struct jail_path *path = jail->paths; path < jail->paths + jail->path_count;
	     path++) {
		int fd = add_path(jail, path, root, err);

		if (fd >= 0)
			rules[count++] = (struct landlock_path){ fd, access_of(path->flags) };
		else if (fd != -ENOENT || !(path->flags & JAIL_OPTIONAL))
			return fd;
	}
	umask(mask);

	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	if (mount_setattr(root, "", AT_EMPTY_PATH, &read_only, sizeof read_only) < 0 ||
	    fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
	    umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return error_sys(err, "cannot leave the host's root");
	return count;
}
