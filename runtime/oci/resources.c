#include "runtime/oci/resources.h"

#include <libgen.h>
#include <sys/stat.h>

#include "common/strv.h"
#include "policy/launch.h"

#define V1_MEMORY "/sys/fs/cgroup/memory"
#define V1_CPUSET "/sys/fs/cgroup/cpuset"
#define DEFAULT_CPU_PERIOD 100000
#define LEAST_SHARES 2
#define MOST_SHARES 262144
#define MOST_WEIGHT 10000

json_object *resources_ceilings(json_object *resources)
{
	json_object *cpu = json_get(resources, "cpu");
	int64_t quota = json_get_int(cpu, "quota", 0), period = json_get_int(cpu, "period", 0);
	struct launch_policy policy = {
		.ceilings.memory = MAX(json_get_int(json_get(resources, "memory"), "limit", 0), 0)
	};

	if (quota > 0)
		policy.ceilings.millicpus = MAX(MIN(quota, INT64_MAX / 1000) * 1000 /
							(period > 0 ? period : DEFAULT_CPU_PERIOD),
						1);
	return launch_policy_to_json(&policy);
}

uint32_t resources_pids(json_object *resources)
{
	return MIN(MAX(json_get_int(json_get(resources, "pids"), "limit", 0), 0), UINT32_MAX);
}

int resources_make_cgroup(const struct cgroup *cgroup, struct error *err)
{
	STRV_FOREACH(folder, cgroup->folders) {
		autoclose int fd = file_make_folder(AT_FDCWD, *folder, 0755, err);

		if (fd < 0)
			return fd;
	}
	return 0;
}

/* On v1, cpuset is a hierarchy of its own, which is joined only by those who ask for it. */
static char *cpuset_folder(const struct cgroup *cgroup)
{
	const char *memory = cgroup->folders[CGROUP_MEMORY];

	return cgroup->version == 2 ? xstrdup(memory)
				    : xasprintf(V1_CPUSET "%s", memory + strlen(V1_MEMORY));
}

char **resources_folders(const struct cgroup *cgroup)
{
	autofree char *cpuset = cpuset_folder(cgroup);
	char **folders = NULL;

	strv_extend(&folders, cgroup->folders);
	if (access(V1_CPUSET, W_OK) == 0)
		strv_add(&folders, cpuset);
	return folders;
}

static char *read_line(const char *folder, const char *name)
{
	autofree char *path = xasprintf("%s/%s", folder, name);
	autobuf struct buf text = { 0 };
	struct error err;

	file_read(AT_FDCWD, path, MIB, &text, &err);
	return buf_take_text(&text);
}

char **resources_members(const struct cgroup *cgroup)
{
	autofree char *text = read_line(cgroup->folders[CGROUP_MEMORY], "cgroup.procs");
	char **pids = NULL;

	for (char *rest = text, *pid; (pid = strsep(&rest, "\n")) && *pid;)
		strv_add(&pids, pid);
	return pids;
}

bool resources_in_use(const struct cgroup *cgroup)
{
	STRV_FOREACH(folder, cgroup->folders) {
		autofree char *members = read_line(*folder, "cgroup.procs");
		struct stat status;

		/* A folder has a link from each folder in it, beside its own two. */
		if (*members || (stat(*folder, &status) == 0 && status.st_nlink > 2))
			return true;
	}
	return false;
}

static int set(const char *folder, const char *name, const char *value, struct error *err)
{
	autofree char *path = xasprintf("%s/%s", folder ?: "(no such controller)", name);

	/* Not strerror's words for a missing file, which engines would take for a missing command.
	 */
	if (file_printf(AT_FDCWD, path, "%s", value) < 0)
		return error_set(err, EINVAL, "linux.resources: cannot write \"%s\" to %s (%s)",
				 value, path, strerrorname_np(errno));
	return 0;
}

/* A v1 cpuset starts with no CPUs and no memory, and takes no process until it has both. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each folder of a path */
static int make_cpuset(const char *folder, struct error *err)
{
	static const char *const files[] = { "cpuset.cpus", "cpuset.mems" };
	autofree char *copy = xstrdup(folder);
	const char *parent = dirname(copy);

	if (strlen(folder) <= strlen(V1_CPUSET))
		return 0;
	if (make_cpuset(parent, err) < 0)
		return -err->code;
	mkdir(folder, 0755);
	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		autofree char *own = read_line(folder, files[i]);
		autofree char *inherited = read_line(parent, files[i]);

		if (strlen(own) <= 1 && set(folder, files[i], inherited, err) < 0)
			return -err->code;
	}
	return 0;
}

static int apply_cpuset(const struct cgroup *cgroup, json_object *cpu, struct error *err)
{
	const char *cpus = json_get_string(cpu, "cpus", ""),
		   *mems = json_get_string(cpu, "mems", "");
	autofree char *folder = cpuset_folder(cgroup);

	if (!*cpus && !*mems)
		return 0;
	if (cgroup->version == 2)
		cgroup_enable(cgroup, "+cpuset");
	if ((cgroup->version == 1 && make_cpuset(folder, err) < 0) ||
	    (*cpus && set(folder, "cpuset.cpus", cpus, err) < 0) ||
	    (*mems && set(folder, "cpuset.mems", mems, err) < 0))
		return -err->code;

	autostrv char **members = cgroup->version == 1 ? resources_members(cgroup) : NULL;
	STRV_FOREACH(pid, members)
		if (set(folder, "cgroup.procs", *pid, err) < 0 && errno != ESRCH)
			return -err->code;
	return 0;
}

static int apply_shares(const struct cgroup *cgroup, json_object *resources, struct error *err)
{
	const bool v2 = cgroup->version == 2;
	int64_t shares = json_get_int(json_get(resources, "cpu"), "shares", 0);
	int64_t low = json_get_int(json_get(resources, "memory"), "reservation", 0);
	int64_t above_least = MIN(MAX(shares, LEAST_SHARES), MOST_SHARES) - LEAST_SHARES;
	autofree char *weight =
		xasprintf("%lld", (long long)(v2 ? 1 + above_least * (MOST_WEIGHT - 1) /
								      (MOST_SHARES - LEAST_SHARES)
						 : shares));
	autofree char *bytes = xasprintf("%lld", (long long)low);

	if (shares > 0 &&
	    set(cgroup->folders[CGROUP_CPU], v2 ? "cpu.weight" : "cpu.shares", weight, err) < 0)
		return -err->code;
	return low > 0 ? set(cgroup->folders[CGROUP_MEMORY],
			     v2 ? "memory.low" : "memory.soft_limit_in_bytes", bytes, err)
		       : 0;
}

static int apply_throttles(const struct cgroup *cgroup, json_object *io, struct error *err)
{
	static const struct {
		const char *key, *v1_file, *v2_key;
	} throttles[] = {
		{ "throttleReadBpsDevice", "blkio.throttle.read_bps_device", "rbps=" },
		{ "throttleWriteBpsDevice", "blkio.throttle.write_bps_device", "wbps=" },
		{ "throttleReadIOPSDevice", "blkio.throttle.read_iops_device", "riops=" },
		{ "throttleWriteIOPSDevice", "blkio.throttle.write_iops_device", "wiops=" },
	};
	const bool v2 = cgroup->version == 2;

	for (size_t i = 0; i < ARRAY_LEN(throttles); i++) {
		JSON_FOREACH(device, json_get(io, throttles[i].key)) {
			int64_t rate = json_get_int(device.value, "rate", 0);
			autofree char *line =
				xasprintf(v2 && !rate ? "%lld:%lld %smax" : "%lld:%lld %s%lld",
					  (long long)json_get_int(device.value, "major", 0),
					  (long long)json_get_int(device.value, "minor", 0),
					  v2 ? throttles[i].v2_key : "", (long long)rate);

			if (set(cgroup->folders[CGROUP_IO], v2 ? "io.max" : throttles[i].v1_file,
				line, err) < 0)
				return -err->code;
		}
	}
	return 0;
}

static bool is_ignored(const char *file)
{
	return streq(file, "memory.swap.max");
}

int resources_check(const struct cgroup *cgroup, json_object *resources, struct error *err)
{
	json_object_iter file;

	if (!json_get(resources, "unified"))
		return 0;
	json_object_object_foreachC(json_get(resources, "unified"), file) {
		if (is_ignored(file.key))
			continue;
		if (cgroup->version != 2 || strchr(file.key, '/') ||
		    after_prefix(file.key, "cgroup.") || streq(file.key, "memory.max") ||
		    streq(file.key, "cpu.max") || streq(file.key, "pids.max"))
			return error_set(
				err, ENOTSUP,
				"linux.resources.unified: %s is refused: it needs cgroup v2, "
				"and must not change a ceiling",
				file.key);
	}
	return 0;
}

static int apply_unified(const struct cgroup *cgroup, json_object *files, struct error *err)
{
	json_object_iter file;

	if (!files)
		return 0;
	json_object_object_foreachC(files, file) {
		if (!is_ignored(file.key) &&
		    set(cgroup->folders[0], file.key, json_object_get_string(file.val), err) < 0)
			return -err->code;
	}
	return 0;
}

int resources_join(const struct cgroup *cgroup, struct error *err)
{
	autofree char *cpuset = cgroup->version == 1 ? cpuset_folder(cgroup) : NULL;

	if (cgroup_join(cgroup, err) < 0)
		return -err->code;
	return cpuset && access(cpuset, F_OK) == 0 ? set(cpuset, "cgroup.procs", "0", err) : 0;
}

int resources_apply(const struct cgroup *cgroup, json_object *resources, struct error *err)
{
	if (cgroup->version == 2)
		cgroup_enable(cgroup, NULL);
	if (resources_check(cgroup, resources, err) < 0 ||
	    apply_shares(cgroup, resources, err) < 0 ||
	    apply_cpuset(cgroup, json_get(resources, "cpu"), err) < 0 ||
	    apply_throttles(cgroup, json_get(resources, "blockIO"), err) < 0)
		return -err->code;
	return apply_unified(cgroup, json_get(resources, "unified"), err);
}
