#include "images/guest/init/disk.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "common/strv.h"

#define DRIVER "/sys/bus/virtio/drivers/virtio_blk"
/* virtio0 is the console. */
#define FIRST_DISK_DEVICE 1

static char **writable_disks;

static struct release {
	pthread_t thread;
	int device, error;
} releases[WIRE_DISK_COUNT];

static void *release_slot(void *argument)
{
	struct release *release = argument;

	release->error = -file_printf(AT_FDCWD, DRIVER "/unbind", "virtio%d", release->device);
	return NULL;
}

/* Each spends some 40 ms waiting for the kernel's grace periods, so they wait together. */
int disk_begin_release(void)
{
	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++) {
		releases[slot].device = FIRST_DISK_DEVICE + slot;
		errno = pthread_create(&releases[slot].thread, NULL, release_slot, &releases[slot]);
		if (errno)
			return -1;
	}
	return 0;
}

int disk_finish_release(void)
{
	int error = 0;

	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++) {
		pthread_join(releases[slot].thread, NULL);
		error = error ?: releases[slot].error;
	}
	errno = error;
	return error ? -1 : 0;
}

int disk_release_root(void)
{
	for (int slot = WIRE_DISK_IMAGE; slot <= WIRE_DISK_SCRATCH; slot++)
		if (file_printf(AT_FDCWD, DRIVER "/unbind", "virtio%d", FIRST_DISK_DEVICE + slot) <
		    0)
			return -1;
	return 0;
}

static int mount_slot(enum wire_disk slot, const char *target, const char *type,
		      unsigned long flags, const char *options)
{
	/* The driver names disks in the order that it is bound to them. */
	static char next_letter = 'a';
	char device[] = { '/', 'd', 'e', 'v', '/', 'v', 'd', next_letter, '\0' };

	if (file_printf(AT_FDCWD, DRIVER "/bind", "virtio%d", FIRST_DISK_DEVICE + (int)slot) < 0)
		return -1;
	next_letter++;
	mkdir(target, 0755);
	return mount(device, target, type, flags, options);
}

/* The top of an overlay looks like its upper folder, which therefore starts as the lower one. */
static int make_upper(const char *lower, const char *upper)
{
	struct stat status;

	if (stat(lower, &status) < 0)
		return -1;
	if (mkdir(upper, status.st_mode & ALLPERMS) < 0)
		return errno == EEXIST ? 0 : -1;
	return chown(upper, status.st_uid, status.st_gid);
}

static int mount_overlay(const char *lower, const char *name, const char *target, bool persistent)
{
	autofree char *upper = xasprintf("/scratch/%s", name);
	autofree char *work = xasprintf("/scratch/%s.work", name);
	autofree char *options =
		xasprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,xino=on%s", lower,
			  upper, work, persistent ? "" : ",volatile");

	mkdir(target, 0755);
	mkdir(work, 0700);
	return make_upper(lower, upper) < 0 ? -1 : mount("overlay", target, "overlay", 0, options);
}

/* A journal is committed each second, so that a guest that is killed loses little. */
static int mount_writable(enum wire_disk slot, const char *target, bool journal)
{
	autofree char *options =
		xasprintf("noinit_itable,no_prefetch_block_bitmaps%s", journal ? ",commit=1" : "");

	if (mount_slot(slot, target, "ext4", MS_NOATIME, options) < 0)
		return -1;
	strv_add(&writable_disks, target);
	return 0;
}

void disk_flush(void)
{
	STRV_FOREACH(path, writable_disks) {
		autoclose int fd = open(*path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		syncfs(fd);
	}
}

int disk_mount_scratch(bool persistent)
{
	if (strv_contains(writable_disks, "/scratch"))
		return 0;
	if (persistent &&
	    (file_printf(AT_FDCWD, "/proc/sys/vm/dirty_expire_centisecs", "100") < 0 ||
	     file_printf(AT_FDCWD, "/proc/sys/vm/dirty_writeback_centisecs", "100") < 0))
		return -1;
	return mount_writable(WIRE_DISK_SCRATCH, "/scratch", persistent);
}

/* A user namespace whose root is the user, which only a process can make. */
static int open_id_map(uid_t uid, gid_t gid)
{
	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, 0);

	if (pid == 0)
		_exit(pause());
	if (pid < 0)
		return -1;

	autofree char *path = xasprintf("/proc/%d", pid);
	autoclose int folder = open(path, O_PATH | O_CLOEXEC);
	int map = file_printf(folder, "uid_map", "0 %u 1", uid) < 0 ||
				  file_printf(folder, "gid_map", "0 %u 1", gid) < 0
			  ? -1
			  : openat(folder, "ns/user", O_RDONLY | O_CLOEXEC);
	kill(pid, SIGKILL);
	return map;
}

static int give_to(const char *path, uid_t uid, gid_t gid)
{
	autoclose int map = open_id_map(uid, gid);
	autoclose int tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = map };

	if (map < 0 || tree < 0 ||
	    mount_setattr(tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0)
		return -1;
	return move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
}

int disk_mount_workspace(uid_t uid, gid_t gid)
{
	if (mount_slot(WIRE_DISK_WORKSPACE, "/snapshot", "erofs", MS_RDONLY, NULL) < 0 ||
	    ((uid || gid) && give_to("/snapshot", uid, gid) < 0))
		return -1;
	return mount_overlay("/snapshot", "workspace", WIRE_WORKSPACE_PATH, true);
}

int disk_open_workspace(uid_t uid, gid_t gid)
{
	if (disk_mount_workspace(uid, gid) < 0)
		return -1;
	return open_tree(AT_FDCWD, WIRE_WORKSPACE_PATH, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}

/* The workload sees a folder of the disk's, which starts empty, with no lost+found, and is its own.
 */
int disk_open_volume(unsigned index, uid_t uid, gid_t gid)
{
	autofree char *target = xasprintf("/volume%u", index);
	autofree char *data = xasprintf("%s/data", target);

	if (mount_writable(WIRE_DISK_FIRST_VOLUME + index, target, true) < 0 ||
	    (mkdir(data, 0755) == 0 && chown(data, uid, gid) < 0))
		return -1;
	return open_tree(AT_FDCWD, data, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}

int disk_mount_root(bool persistent, struct wire_created *failure)
{
	failure->failed_step = WIRE_STEP_IMAGE;
	if (mount_slot(WIRE_DISK_IMAGE, "/image", "erofs", MS_RDONLY, NULL) < 0)
		return -1;
	failure->failed_step = WIRE_STEP_ROOT;
	return mount_overlay("/image", "root", DISK_ROOT, persistent);
}
