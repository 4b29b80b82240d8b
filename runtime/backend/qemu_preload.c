/*
 * qemu-preload.so, which the loader runs in QEMU before QEMU's own code. A userfaultfd belongs to
 * the process that made it, so this makes the one with which the shim follows the guest's writes
 * (pages_watch.h). The jail lets QEMU do nothing with it.
 */
#include <sys/syscall.h>

#include "runtime/backend/qemu.h"

__attribute__((constructor)) static void make_watch(void)
{
	int fd = (int)syscall(SYS_userfaultfd, PAGES_WATCH_FLAGS);

	if (fd < 0)
		return;
	dup2(fd, QEMU_WATCH_FD);
	close(fd);
}
