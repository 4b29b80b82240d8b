/*
 * The init of the benchmarks' peer: a guest with nothing of sandboxd's in it. Its arguments are
 * how many bytes to read from the link's port and how many to write to it. With none, it exits.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/reboot.h>
#include <unistd.h>

static char block[128 * 1024];

static int move(int port, size_t left, int writing)
{
	while (left > 0) {
		size_t step = MIN(left, sizeof block);
		ssize_t count = writing ? write(port, block, step) : read(port, block, step);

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
	if (argc == 3)
		exchange(strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
	return reboot(RB_AUTOBOOT);
}
