#include "images/guest/init/pids.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/file.h"

#define HIERARCHY "/sys/fs/cgroup"
#define WORKLOAD HIERARCHY "/workload"
/* The most that the kernel takes. */
#define MOST_PIDS (4 * 1024 * 1024)

#define TREE "exec-"

static bool limited;

/* Without this option, each process that joins waits for a grace period. */
static bool mount_hierarchy(void)
{
	static bool mounted;

	mounted = mounted || mount("cgroup2", HIERARCHY, "cgroup2", 0, "favordynmods") == 0;
	return mounted;
}

static int set_limit(uint32_t most)
{
	return file_printf(AT_FDCWD, WORKLOAD "/pids.max", most && most < MOST_PIDS ? "%u" : "max",
			   most);
}

int pids_start(uint32_t most)
{
	limited = mount_hierarchy() &&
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

static char *tree_path(uint32_t id, const char *file)
{
	return xasprintf("%s/" TREE "%u/%s", limited ? WORKLOAD : HIERARCHY, id, file);
}

/* The kernel refuses to remove one that still holds a process. */
static void sweep_trees(void)
{
	autodir DIR *listing = file_list(AT_FDCWD, limited ? WORKLOAD : HIERARCHY);

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (after_prefix(entry->d_name, TREE))
			unlinkat(dirfd(listing), entry->d_name, AT_REMOVEDIR);
}

void pids_found_tree(uint32_t id, pid_t pid)
{
	autofree char *folder = tree_path(id, "");
	autofree char *members = tree_path(id, "cgroup.procs");

	if (!mount_hierarchy())
		return;
	sweep_trees();
	if (mkdir(folder, 0755) == 0)
		file_printf(AT_FDCWD, members, "%d", pid);
}

void pids_kill_tree(uint32_t id)
{
	autofree char *path = tree_path(id, "cgroup.kill");

	file_printf(AT_FDCWD, path, "1");
}
