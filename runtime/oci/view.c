#include "runtime/oci/view.h"

#include <libgen.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)
/* Of names and links on the way to a mount point. */
#define MAX_DEPTH 256

static int restrict_mount(int mount, uint64_t flags)
{
	struct mount_attr attributes = { .attr_set = flags };

	return mount_setattr(mount, "", AT_EMPTY_PATH, &attributes, sizeof attributes);
}

/*
 * The source was admitted as it is spelled, so a link that has appeared in it since is not
 * followed. Like the guest's, the copy leaves out what is mounted beneath it.
 */
static int copy_mount(const char *source)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	autoclose int fd = (int)syscall(SYS_openat2, AT_FDCWD, source, &how, sizeof how);
	autoclose int mount =
		fd < 0 ? -1
		       : open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);

	return mount < 0 || restrict_mount(mount, INERT) < 0 ? -1 : take_fd(&mount);
}

/* In place of what exists only in the guest. */
static int make_placeholder(void)
{
	autoclose int context = fsopen("tmpfs", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -1;
	return fsmount(context, FSMOUNT_CLOEXEC, INERT);
}

/* Follows a link that leads nowhere yet, as an image's /etc/resolv.conf often does. */
/* NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH */
static int make_place(const char *path, bool is_file, int depth)
{
	autofree char *copy = xstrdup(path);
	const char *parent = dirname(copy);
	char link[PATH_MAX] = "";

	if (access(path, F_OK) == 0)
		return 0;
	if (errno != ENOENT || depth == MAX_DEPTH)
		return -1;
	if (readlink(path, link, sizeof link - 1) > 0) {
		autofree char *target = xasprintf("%s/%s", *link == '/' ? "" : parent, link);

		return make_place(target, is_file, depth + 1);
	}
	if (make_place(parent, false, depth + 1) < 0 ||
	    ((is_file ? mknod(path, S_IFREG | 0644, 0) : mkdir(path, 0755)) < 0 && errno != EEXIST))
		return -1;
	return 0;
}

static int attach(int mount, const char *target, struct error *err)
{
	struct stat status;

	if (fstat(mount, &status) < 0 || make_place(target, !S_ISDIR(status.st_mode), 0) < 0 ||
	    move_mount(mount, "", AT_FDCWD, target,
		       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0)
		return error_sys(err, "cannot make the mount point %s", target);
	return 0;
}

/* Runs with the view as its root, so that no link in the image leads to the host. */
static int fill(const struct plan *plan, const int *mounts, struct error *err)
{
	const struct plan_guest *guest = &plan->guest;

	for (size_t i = 0; i < guest->mount_count; i++) {
		const struct plan_mount *mount = &guest->mounts[i];

		if (mounts[i] < 0)
			continue;
		/* Nothing is created in a read-only bind, but a placeholder takes mount points. */
		if (plan_is_bind(mount) && !plan_is_writable_bind(mount) &&
		    restrict_mount(mounts[i], MOUNT_ATTR_RDONLY) < 0)
			return error_sys(err, "cannot make %s read-only", mount->target);
		if (attach(mounts[i], mount->target, err) < 0)
			return -err->code;
	}
	/* If this fails, the guest will say why. */
	make_place(plan->process.cwd, false, 0);

	for (size_t i = 0; i < guest->mount_count; i++)
		if (mounts[i] >= 0 && !plan_is_writable_bind(&guest->mounts[i]) &&
		    restrict_mount(mounts[i], MOUNT_ATTR_RDONLY) < 0)
			return error_sys(err, "cannot make %s read-only", guest->mounts[i].target);
	return 0;
}

static int add_mounts(const struct plan *plan, int view, struct error *err)
{
	CLEANUP(file_close_all) struct buf mounts = { 0 };
	autoclose int host = open("/", O_PATH | O_CLOEXEC);

	for (size_t i = 0; i < plan->guest.mount_count; i++) {
		const struct plan_mount *mount = &plan->guest.mounts[i];
		bool is_device = streq(mount->type, "device");
		int fd = is_device             ? -1
			 : plan_is_bind(mount) ? copy_mount(mount->source)
					       : make_placeholder();

		if (fd < 0 && !is_device)
			return error_sys(err, "cannot mount %s", mount->source);
		buf_add(&mounts, &fd, sizeof fd);
	}
	if (host < 0 || fchdir(view) < 0 || chroot(".") < 0)
		return error_sys(err, "cannot enter the container's root");

	mode_t mask = umask(0);
	int result = fill(plan, (const void *)buf_text(&mounts), err);
	umask(mask);
	if (fchdir(host) < 0 || chroot(".") < 0)
		return error_sys(err, "cannot leave the container's root");
	return result;
}

int view_build(const struct plan *plan, bool live, struct error *err)
{
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_sys(err, "cannot make mounts private");

	autoclose int view = live ? copy_mount(plan->engine.root) : make_placeholder();
	if (view < 0 ||
	    move_mount(view, "", AT_FDCWD, plan->engine.root, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return error_sys(err, "cannot mount %s", plan->engine.root);
	if (live && add_mounts(plan, view, err) < 0)
		return -err->code;
	return take_fd(&view);
}

int view_enter(int view, bool writable, struct error *err)
{
	if ((!writable && restrict_mount(view, MOUNT_ATTR_RDONLY) < 0) || fchdir(view) < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return error_sys(err, "cannot leave the host's root");
	return 0;
}
