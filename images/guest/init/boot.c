#include "images/guest/init/boot.h"

#include <linux/random.h>
#include <malloc.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

#include "common/file.h"
#include "images/guest/init/disk.h"

#define LINK_PORT "/dev/vport0p1"

void boot_die(const char *what)
{
	/* Not dprintf, which gives up on a file that it cannot seek in. */
	const char *line = xasprintf("<2>init: %s: %s\n", what, strerror(errno));

	file_write_all(STDERR_FILENO, line, strlen(line));
	reboot(RB_AUTOBOOT);
	_exit(EXIT_FAILURE);
}

static void mount_system(void)
{
	static const struct {
		const char *type, *target, *options;
	} mounts[] = {
		{ "devtmpfs", "/dev" },
		{ "proc", "/proc" },
		{ "sysfs", "/sys" },
		{ "devpts", "/dev/pts", "ptmxmode=666,mode=620,gid=5" },
	};

	for (size_t i = 0; i < ARRAY_LEN(mounts); i++) {
		mkdir(mounts[i].target, 0755);
		if (mount(mounts[i].type, mounts[i].target, mounts[i].type, MS_NOSUID,
			  mounts[i].options) < 0)
			boot_die(mounts[i].target);
	}
}

/* Whether the kernel had a console to give us depends on a race. */
static void open_stdio(void)
{
	close_range(0, ~0U, 0);
	if (open("/dev/null", O_RDWR) != STDIN_FILENO || dup(STDIN_FILENO) != STDOUT_FILENO ||
	    open("/dev/kmsg", O_WRONLY) != STDERR_FILENO)
		boot_die("stdio");
}

static void tune(void)
{
	static const char *const settings[][2] = {
		/* As in a container, using too much memory is fatal, and asking for it is not. */
		{ "/proc/sys/vm/overcommit_memory", "1" },
		{ "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0" },
		{ "/proc/sys/net/ipv4/ping_group_range", "0 2147483647" },
		{ "/proc/sys/fs/inotify/max_user_watches", "524288" },
	};

	for (size_t i = 0; i < ARRAY_LEN(settings); i++)
		if (file_printf(AT_FDCWD, settings[i][0], "%s", settings[i][1]) < 0)
			boot_die(settings[i][0]);
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 65536, 1048576 }) < 0)
		boot_die("setrlimit");
}

void boot_raise_loopback(void)
{
	autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_name = "lo",
				 .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };

	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
		boot_die("loopback");
}

int boot_greet_host(void)
{
	const struct {
		struct wire_header header;
		uint32_t version;
	} hello = { { .type = WIRE_HELLO, .length = sizeof hello.version }, WIRE_VERSION };
	int fd;

	if (disk_finish_release() < 0)
		boot_die("disks");
	/* The port appears once the driver has heard of it from the device. */
	while ((fd = open(LINK_PORT, O_RDWR | O_CLOEXEC)) < 0) {
		if (errno != ENOENT && errno != ENXIO)
			boot_die(LINK_PORT);
		usleep(1000);
	}
	/* This write waits for the host's end to be open. Until then, reads would see an end. */
	if (file_write_all(fd, &hello, sizeof hello) < 0)
		boot_die(LINK_PORT);
	return fd;
}

void boot_prepare(void)
{
	umask(0);
	/* An arena for each thread would be address space that every later fork has to copy. */
	mallopt(M_ARENA_MAX, 1);
	mount_system();
	open_stdio();
	/* Mounts, namespaces and disks all wait for grace periods, which otherwise take ticks. */
	if (file_printf(AT_FDCWD, "/sys/kernel/rcu_expedited", "1") < 0)
		boot_die("rcu_expedited");
	if (disk_begin_release() < 0)
		boot_die("disks");
	tune();
	boot_raise_loopback();
}

void boot_sync(const struct wire_sync *sync)
{
	struct {
		int bits, size;
		uint8_t bytes[sizeof sync->seed];
	} entropy = { .bits = 8 * sizeof sync->seed, .size = sizeof sync->seed };
	autoclose int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);

	memcpy(entropy.bytes, sync->seed, sizeof entropy.bytes);
	if (fd < 0 || ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
		boot_die("random seed");
	if (clock_settime(CLOCK_REALTIME, &(struct timespec){ sync->seconds, sync->nanoseconds }) <
	    0)
		boot_die("clock");
}
