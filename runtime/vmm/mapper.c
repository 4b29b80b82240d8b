#include "runtime/vmm/mapper.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static int receive_file(int socket)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control = { .space = { 0 } };
	char byte;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof control };
	int fd = -1;

	if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, 0)) == 1 &&
	    control.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, control.space + CMSG_LEN(0), sizeof fd);
	return fd;
}

static bool receive_extent(int socket, struct mapper_extent *extent)
{
	for (ssize_t done = 0, count; done < (ssize_t)sizeof *extent; done += count) {
		count = TEMP_FAILURE_RETRY(
			read(socket, (char *)extent + done, sizeof *extent - done));
		if (count <= 0)
			return false;
	}
	return true;
}

bool mapper_serve(int socket)
{
	int fd = receive_file(socket);
	struct mapper_extent extent;
	uint8_t failure = 0;
	bool whole;

	if (fd < 0)
		return false;
	while ((whole = receive_extent(socket, &extent)) && extent.length > 0)
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): the VMM said where its memory is */
		if (mmap((void *)extent.address, extent.length, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd,
			 (off_t)extent.offset) == MAP_FAILED)
			failure = (uint8_t)errno;
	close(fd);
	return whole && write(socket, &failure, 1) == 1;
}
