#include "images/guest/init/pids.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/file.h"

#define HIERARCHY "/sys/fs/cgroup"
#define WORKLOAD HIERARCHY "/workload"
/* The most that the kernel takes. */
#define MOST_PIDS (4 * 1024 * 1024)

static bool limited;

static int set_limit(uint32_t most)
{
	return file_printf(AT_FDCWD, WORKLOAD "/pids.max", most && most < MOST_PIDS ? "%u" : "max",
			   most);
}

int pids_start(uint32_t most)
{
	/* Without this option, each process that joins waits for a grace period. */
	limited = mount("cgroup2", HIERARCHY, "cgroup2", 0, "favordynmods") == 0 &&
		  file_printf(AT_FDCWD, HIERARCHY "/cgroup.subtree_control", "+pids") == 0 &&
		  mkdir(WORKLOAD, 0755) == 0 && set_limit(most) == 0;
	return limited ? 0 : -1;
}

void pids_handle(struct link *link UNUSED, struct wire_header header UNUSED, const void *body)
{
	uint32_t most;

	memcpy(&most, body, sizeof most);
	set_limit(most);
}

int pids_join(void)
{
	if (!limited)
		return 0;
	return file_printf(AT_FDCWD, WORKLOAD "/cgroup.procs", "0") < 0 ? -1
									: unshare(CLONE_NEWCGROUP);
}
