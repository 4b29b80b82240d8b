/*
 * Moves bytes and never looks at them. It is the program on both sides of each comparison with the
 * bare console port: the peer's init, and the task in a sandbox.
 *
 *     pump read|write BYTES BLOCK    from standard input, or to standard output
 *     pump write BYTES BLOCK BYTE    that byte in place of zeros
 *     pump port IN OUT               as init: from the link's port, and then to it
 *     pump                           as init: stops the machine at once
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/reboot.h>
#include <unistd.h>

static _Alignas(4096) char block[1024 * 1024];
static size_t block_size = 128 * 1024;

static int move(int fd, size_t left, int writing)
{
	while (left > 0) {
		size_t step = MIN(left, MIN(block_size, sizeof block));
		ssize_t count = writing ? write(fd, block, step) : read(fd, block, step);

		if (count <= 0)
			return -1;
		left -= count;
	}
	return 0;
}

/* One byte says that the guest is ready, and another starts it. A last one lets it go. */
static int exchange(size_t in, size_t out)
{
	int port;

	if (mount("dev", "/dev", "devtmpfs", 0, NULL) < 0)
		return -1;
	while ((port = open("/dev/vport0p1", O_RDWR)) < 0)
		usleep(1000);
	return move(port, 1, 1) || move(port, 1 + in, 0) || move(port, out + 1, 1) ||
	       move(port, 1, 0);
}

int main(int argc, char **argv)
{
	if (argc == 5)
		memset(block, (int)strtol(argv[4], NULL, 10), sizeof block);
	if (argc >= 4 && strcmp(argv[1], "port") != 0) {
		int writing = strcmp(argv[1], "write") == 0;

		block_size = strtoull(argv[3], NULL, 10);
		return move(writing ? STDOUT_FILENO : STDIN_FILENO, strtoull(argv[2], NULL, 10),
			    writing) < 0;
	}
	if (argc == 4)
		exchange(strtoull(argv[2], NULL, 10), strtoull(argv[3], NULL, 10));
	return getpid() != 1 || reboot(RB_AUTOBOOT);
}
