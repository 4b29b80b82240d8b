/*
 * Loaded into CRIU in the guest. A kernel without hugetlbfs answers MFD_HUGETLB with ENOSYS, which
 * CRIU 3.17 takes for a fatal error. It takes EINVAL to mean what that does.
 */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int memfd_create(const char *name, unsigned flags)
{
	int fd = (int)syscall(SYS_memfd_create, name, flags);

	if (fd < 0 && errno == ENOSYS && flags & MFD_HUGETLB)
		errno = EINVAL;
	return fd;
}
