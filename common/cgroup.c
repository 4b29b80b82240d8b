#include "common/cgroup.h"

#include <inttypes.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/file.h"
#include "common/strv.h"
#include "common/units.h"

#define MOUNT "/sys/fs/cgroup"
/* Threads of the VMM and processes of the brokers, not the guest's processes. */
#define MAX_TASKS 1024

static const char *const controllers[] = { "memory", "cpu", "cpuacct", "pids", "blkio" };

/* Our cgroup in the hierarchy with this controller; "" names the unified one. */
static char *own_path(const char *controller)
{
	autobuf struct buf text = { 0 };
	autofree char *wanted = xasprintf(",%s,", controller);
	struct error err;

	file_read(AT_FDCWD, "/proc/self/cgroup", MIB, &text, &err);
	for (char *rest = buf_text(&text), *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");
		autofree char *names = xasprintf(",%s,", strsep(&line, ":") ?: "");

		if (line && strstr(names, wanted))
			return xstrdup(line);
	}
	return xstrdup("/");
}

static char *v1_parent(const char *controller)
{
	autofree char *own = own_path(controller);
	autofree char *folder = xasprintf(MOUNT "/%s%s", controller, streq(own, "/") ? "" : own);

	/* In a container, our cgroup may be mounted as the root. */
	return access(folder, F_OK) == 0 ? take(folder) : xasprintf(MOUNT "/%s", controller);
}

static char *v2_parent(void)
{
	autofree char *own = own_path("");
	autofree char *path = xasprintf(MOUNT "%s/", own);

	for (char *slash = path + strlen(MOUNT); slash; slash = strchr(slash + 1, '/')) {
		autofree char *ancestor = xstrndup(path, slash - path);

		if (access(ancestor, W_OK) == 0)
			return take(ancestor);
	}
	return xstrdup(MOUNT);
}

int cgroup_locate(const char *path, struct cgroup *cgroup, struct error *err)
{
	struct statfs filesystem;

	if (statfs(MOUNT, &filesystem) < 0)
		return error_sys(err, "cannot find cgroups at " MOUNT);
	*cgroup = (struct cgroup){ .version = filesystem.f_type == CGROUP2_SUPER_MAGIC ? 2 : 1 };

	for (int i = 0; i < CGROUP_CONTROLLERS; i++) {
		bool v2 = cgroup->version == 2;
		autofree char *parent =
			path[0] == '/' ? xasprintf(v2 ? MOUNT "%.0s" : MOUNT "/%s", controllers[i])
			: v2           ? v2_parent()
				       : v1_parent(controllers[i]);

		if (statfs(parent, &filesystem) < 0 || access(parent, W_OK) < 0 ||
		    filesystem.f_type != (v2 ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC)) {
			if (i == CGROUP_IO)
				break;
			cgroup_free(cgroup);
			return error_set(err, ENODEV,
					 "%s is not a cgroup that this user may write to", parent);
		}
		cgroup->folders[i] = xasprintf("%s/%s", parent, path + (path[0] == '/'));
	}
	return 0;
}

void cgroup_free(struct cgroup *cgroup)
{
	for (int i = 0; i < CGROUP_CONTROLLERS; i++)
		free(cgroup->folders[i]);
	*cgroup = (struct cgroup){ 0 };
}

/* The writes that follow show if an ancestor did not. */
void cgroup_enable(const struct cgroup *cgroup, const char *controller)
{
	static const char *const usual[] = { "+memory", "+cpu", "+pids", "+io" };
	const char *folder = cgroup->folders[0];

	for (const char *slash = folder + strlen(MOUNT); slash; slash = strchr(slash + 1, '/')) {
		autofree char *file =
			xasprintf("%.*s/cgroup.subtree_control", (int)(slash - folder), folder);

		for (size_t i = 0; i < (controller ? 1 : ARRAY_LEN(usual)); i++)
			file_printf(AT_FDCWD, file, "%s", controller ?: usual[i]);
	}
}

static int write_limit(const char *folder, const char *name, uint64_t value, struct error *err)
{
	autofree char *file = xasprintf("%s/%s", folder, name);

	if (file_printf(AT_FDCWD, file, "%" PRIu64, value) < 0)
		return error_sys(err, "cannot set %s", file);
	return 0;
}

/* A kernel may be built without swap. */
static int write_swap_limit(const char *folder, const char *name, uint64_t value, struct error *err)
{
	int result = write_limit(folder, name, value, err);

	return result == -ENOENT ? 0 : result;
}

static int set_memory(const struct cgroup *cgroup, uint64_t memory, struct error *err)
{
	const char *folder = cgroup->folders[CGROUP_MEMORY];

	if (cgroup->version == 2)
		return write_swap_limit(folder, "memory.swap.max", 0, err)
			       ?: write_limit(folder, "memory.max", memory, err);

	/* The limit with swap may never be the lower one, so when they rise it goes first. */
	int result = write_limit(folder, "memory.limit_in_bytes", memory, err);
	if (result < 0 && result != -EINVAL)
		return result;
	if (write_swap_limit(folder, "memory.memsw.limit_in_bytes", memory, err) < 0)
		return -err->code;
	return result < 0 ? write_limit(folder, "memory.limit_in_bytes", memory, err) : 0;
}

static int set_cpu(const struct cgroup *cgroup, uint64_t millicpus, struct error *err)
{
	autofree char *file = xasprintf("%s/cpu.max", cgroup->folders[CGROUP_CPU]);
	uint64_t quota = millicpus * CGROUP_PERIOD_US / 1000;

	if (cgroup->version == 1)
		return write_limit(cgroup->folders[CGROUP_CPU], "cpu.cfs_quota_us", quota, err);
	if (file_printf(AT_FDCWD, file, "%" PRIu64 " %d", quota, CGROUP_PERIOD_US) < 0)
		return error_sys(err, "cannot set %s", file);
	return 0;
}

int cgroup_create(const struct cgroup *cgroup, uint64_t memory, uint64_t millicpus,
		  struct error *err)
{
	STRV_FOREACH(folder, cgroup->folders) {
		autoclose int fd = file_make_folder(AT_FDCWD, *folder, 0755, err);

		if (fd < 0)
			return fd;
	}
	if (cgroup->version == 2)
		cgroup_enable(cgroup, NULL);
	if (set_memory(cgroup, memory, err) < 0 || set_cpu(cgroup, millicpus, err) < 0)
		return -err->code;
	return write_limit(cgroup->folders[CGROUP_PIDS], "pids.max", MAX_TASKS, err);
}

int cgroup_set_limits(const struct cgroup *cgroup, uint64_t memory, uint64_t millicpus,
		      struct error *err)
{
	if (cgroup->version == 0)
		return error_set(err, ENOTSUP, "there is no cgroup");
	if (memory) {
		struct cgroup_usage usage = cgroup_read_usage(cgroup);
		int64_t held = usage.memory - MAX(usage.memory_cache, 0);

		/* Where v1 would refuse, v2 would kill. */
		if (held > (int64_t)memory)
			return error_set(err, EBUSY, "%s of memory is in use",
					 units_size(held).text);
		if (set_memory(cgroup, memory, err) < 0)
			return -err->code;
	}
	return millicpus ? set_cpu(cgroup, millicpus, err) : 0;
}

int cgroup_join(const struct cgroup *cgroup, struct error *err)
{
	STRV_FOREACH(folder, cgroup->folders) {
		/* Moving one thread avoids a lock that waits for every CPU. */
		autofree char *file = xasprintf("%s/%s", *folder,
						cgroup->version == 1 ? "tasks" : "cgroup.procs");

		if (file_printf(AT_FDCWD, file, "0") < 0)
			return error_sys(err, "cannot join the cgroup %s", *folder);
		if (cgroup->version == 2)
			break;
	}
	return 0;
}

int cgroup_remove(char *const *folders, struct error *err)
{
	int patience = 1000;

	STRV_FOREACH(folder, folders) {
		while (rmdir(*folder) < 0 && errno != ENOENT) {
			if (errno != EBUSY || patience-- == 0)
				return error_sys(err, "cannot remove the cgroup %s", *folder);
			usleep(5000);
		}
	}
	return 0;
}
