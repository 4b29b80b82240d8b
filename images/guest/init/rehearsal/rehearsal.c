#include "images/guest/init/rehearsal/rehearsal.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/klog.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/file.h"
#include "images/guest/init/boot.h"
#include "images/guest/init/disk.h"
#include "images/guest/init/net/net.h"

#define DIRECTOR "rehearsal"
#define SYSLOG_ACTION_CLEAR 5

static void await_success(pid_t pid, const char *what)
{
	int status;

	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		boot_die(what);
	errno = EIO;
	if (status != 0)
		boot_die(what);
}

void rehearsal_handle(struct link *link, struct wire_header header UNUSED, const void *body)
{
	struct wire_rehearsal rehearsal;

	memcpy(&rehearsal, body, sizeof rehearsal);
	/* The kernel draws some secrets when it first needs them, and keeps them. */
	boot_sync(&rehearsal.sync);

	autofree char *flags = xasprintf("%u", rehearsal.flags);
	pid_t pid = fork();
	if (pid == 0) {
		execl("/init", DIRECTOR, flags, NULL);
		_exit(EXIT_FAILURE);
	}
	await_success(pid, "rehearsal");
	if (!(rehearsal.flags & WIRE_LIVE_ROOT) && disk_release_root() < 0)
		boot_die("disks");
	klogctl(SYSLOG_ACTION_CLEAR, NULL, 0);
	link_send(link, WIRE_HELLO, 0, &(uint32_t){ WIRE_VERSION }, sizeof(uint32_t));
}

/* What most programs do as they start. */
_Noreturn static void run_task(void)
{
	autoclose int fd = open("/data", O_RDONLY | O_CLOEXEC);
	autodir DIR *listing = opendir("/etc");
	struct stat status;
	char line[64];

	if (fd < 0 || !listing || fstat(fd, &status) < 0 || read(fd, line, sizeof line) < 0 ||
	    isatty(fd) || !getcwd(line, sizeof line) || access("/etc/ld.so.preload", R_OK) == 0)
		_exit(EXIT_FAILURE);
	while (readdir(listing))
		;

	char *page = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	if (page == MAP_FAILED)
		_exit(EXIT_FAILURE);
	for (off_t at = status.st_size - 1; at > 0; at -= status.st_size / 4)
		page[at] = (char)(page[at / 2] + getuid() + getgid() + getppid());
	munmap(page, status.st_size);
	prctl(PR_GET_NAME, line);

	pid_t pid = fork();
	if (pid == 0)
		_exit(file_write_all(STDOUT_FILENO, "\n", 1) < 0);
	_exit(pid < 0 || waitpid(pid, NULL, 0) < 0);
}

static int become_understudy(int fd, uint32_t flags, struct link *link)
{
	if (mount("proc", "/proc", "proc", MS_NOSUID, NULL) < 0)
		boot_die("/proc");
	if (flags & WIRE_ENGINE_NETWORK) {
		boot_raise_loopback();
		if (net_start(link) < 0)
			boot_die("network");
	}
	return fd;
}

int rehearsal_take_part(char **argv, struct link *link)
{
	int ends[2];

	if (streq(argv[0], WIRE_REHEARSAL_TASK))
		run_task();
	if (!streq(argv[0], DIRECTOR))
		return -1;

	const uint32_t flags = strtoul(argv[1], NULL, 10);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
	    unshare(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUTS |
		    (flags & WIRE_ENGINE_NETWORK ? CLONE_NEWNET | CLONE_NEWIPC : 0)) < 0)
		boot_die("the rehearsal's namespaces");

	pid_t pid = fork();
	if (pid < 0)
		boot_die("fork");
	close(ends[pid != 0 ? 0 : 1]);
	/* A workload's process expects init's link to have the lowest descriptor. */
	if (pid == 0)
		return become_understudy(ends[0], flags, link);
	rehearsal_prompt(ends[1], flags, pid);
}
