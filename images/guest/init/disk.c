#include "images/guest/init/disk.h"

#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/file.h"

#define DRIVER "/sys/bus/virtio/drivers/virtio_blk"
/* virtio0 is the console. */
#define FIRST_DISK_DEVICE 1

int disk_release_all(void)
{
	for (int slot = 0; slot < WIRE_DISK_COUNT; slot++)
		if (file_printf(AT_FDCWD, DRIVER "/unbind", "virtio%d", FIRST_DISK_DEVICE + slot) <
			    0 &&
		    errno != ENODEV)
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

int disk_mount_root(const struct request *request, struct wire_created *failure)
{
	failure->failed_step = WIRE_STEP_IMAGE;
	if (mount_slot(WIRE_DISK_IMAGE, "/image", "erofs", MS_RDONLY, NULL) < 0)
		return -1;

	failure->failed_step = WIRE_STEP_SCRATCH;
	if (mount_slot(WIRE_DISK_SCRATCH, "/scratch", "ext4", MS_NOATIME,
		       "noinit_itable,no_prefetch_block_bitmaps") < 0)
		return -1;

	failure->failed_step = WIRE_STEP_ROOT;
	return mount_overlay("/image", "root", DISK_ROOT,
			     request->settings.flags & WIRE_PERSISTENT);
}
