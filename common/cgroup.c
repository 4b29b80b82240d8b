#include "common/cgroup.h"

#include <inttypes.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/file.h"
#include "common/strv.h"

#define MOUNT "/sys/fs/cgroup"
#define PERIOD_US 100000
/* Threads of the VMM and processes of the brokers, not the guest's processes. */
#define MAX_TASKS 1024

static const char *const controllers[] = { "memory", "cpu", "cpuacct", "pids" };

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

/* On v2, each ancestor must pass a controller down. The writes that follow show if one did not. */
static void pass_controllers_down(const char *folder)
{
	static const char *const wanted[] = { "+memory", "+cpu", "+pids" };

	for (const char *slash = folder + strlen(MOUNT); slash; slash = strchr(slash + 1, '/')) {
		autofree char *file =
			xasprintf("%.*s/cgroup.subtree_control", (int)(slash - folder), folder);

		for (size_t i = 0; i < ARRAY_LEN(wanted); i++)
			file_printf(AT_FDCWD, file, "%s", wanted[i]);
	}
}

int cgroup_create(const struct cgroup *cgroup, uint64_t memory, uint64_t millicpus,
		  struct error *err)
{
	const struct {
		size_t controller;
		const char *file[2]; /* on v1 and on v2 */
		uint64_t value[2];
		bool optional; /* a kernel may be built without swap */
	} limits[] = {
		{ CGROUP_MEMORY, { "memory.limit_in_bytes", "memory.max" }, { memory, memory } },
		{ CGROUP_MEMORY,
		  { "memory.memsw.limit_in_bytes", "memory.swap.max" },
		  { memory, 0 },
		  true },
		{ CGROUP_CPU,
		  { "cpu.cfs_quota_us", "cpu.max" },
		  { millicpus * PERIOD_US / 1000, millicpus * PERIOD_US / 1000 } },
		{ CGROUP_PIDS, { "pids.max", "pids.max" }, { MAX_TASKS, MAX_TASKS } },
	};
	int column = cgroup->version - 1;

	STRV_FOREACH(folder, cgroup->folders) {
		autoclose int fd = file_make_folder(AT_FDCWD, *folder, 0755, err);

		if (fd < 0)
			return fd;
	}
	if (cgroup->version == 2)
		pass_controllers_down(cgroup->folders[0]);

	for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
		autofree char *file = xasprintf("%s/%s", cgroup->folders[limits[i].controller],
						limits[i].file[column]);

		if (file_printf(AT_FDCWD, file, "%" PRIu64, limits[i].value[column]) < 0 &&
		    !(limits[i].optional && errno == ENOENT))
			return error_sys(err, "cannot set %s", file);
	}
	return 0;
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

static int64_t read_figure(const char *folder, const char *name, const char *label, int64_t divisor)
{
	autofree char *file = xasprintf("%s/%s", folder, name);
	autobuf struct buf text = { 0 };
	struct error err;
	const char *at = file_read(AT_FDCWD, file, MIB, &text, &err) < 0
				 ? NULL
				 : strstr(buf_text(&text), label);

	return at ? strtoll(at + strlen(label), NULL, 10) / divisor : -1;
}

struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup)
{
	const char *memory = cgroup->folders[CGROUP_MEMORY], *cpu = cgroup->folders[CGROUP_CPUACCT];

	if (cgroup->version == 0)
		return (struct cgroup_usage){ -1, -1, -1 };
	if (cgroup->version == 1)
		return (struct cgroup_usage){
			.memory_peak = read_figure(memory, "memory.max_usage_in_bytes", "", 1),
			.cpu_ms = read_figure(cpu, "cpuacct.usage", "", 1000000),
			.oom_kills = read_figure(memory, "memory.oom_control", "\noom_kill ", 1),
		};
	return (struct cgroup_usage){
		.memory_peak = read_figure(memory, "memory.peak", "", 1),
		.cpu_ms = read_figure(cpu, "cpu.stat", "usage_usec ", 1000),
		.oom_kills = read_figure(memory, "memory.events", "\noom_kill ", 1),
	};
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
