#include "runtime/shim/limits/usage.h"

#include <sys/stat.h>
#include <time.h>

#include "common/handover.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/spare.h"
#include "runtime/shim/vmm.h"

static int64_t cpu_of(pid_t pid)
{
	struct timespec time;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return -1;
	return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int64_t figure_of(pid_t pid, const char *file, const char *label, int64_t unit)
{
	autofree char *path = xasprintf("/proc/%d/%s", pid, file);
	autobuf struct buf text = { 0 };
	struct error err;
	const char *at = file_read(AT_FDCWD, path, MIB, &text, &err) < 0
				 ? NULL
				 : strstr(buf_text(&text), label);

	return at ? strtoll(at + strlen(label), NULL, 10) * unit : -1;
}

static int64_t memory_of(pid_t pid)
{
	return figure_of(pid, "status", "\nRssAnon:", KIB);
}

int64_t usage_of_shim_cpu(void)
{
	return cpu_of(0);
}

uint64_t usage_of_shim_memory(void)
{
#ifdef __SANITIZE_ADDRESS__
	/* Nearly all of it would be the sanitizer's own. */
	return 0;
#else
	int64_t bytes = memory_of(getpid());

	return MAX(bytes, 0);
#endif
}

uint64_t usage_of_disk(void)
{
	struct stat scratch;

	return fstatat(sandbox.folder, FILE_SCRATCH, &scratch, 0) < 0
		       ? 0
		       : scratch.st_blocks * S_BLKSIZE;
}

/* Where no cgroup says, the VMM is the nearest thing to the whole. */
static struct cgroup_usage or_else_the_vmm(struct cgroup_usage usage)
{
	autojson json_object *vmm = json_object_new_object();

	vmm_describe(vmm);
	pid_t pid = (pid_t)json_get_int(vmm, "vmm_pid", 0);
	if (pid && usage.cpu_us < 0) {
		usage.cpu_us = cpu_of(pid);
		usage.memory = memory_of(pid);
	}
	/* On v1 a cgroup is never charged for buffered writes. */
	if (pid && vmm_cgroup()->version < 2) {
		usage.io_read_bytes = figure_of(pid, "io", "\nread_bytes:", 1);
		usage.io_written_bytes = figure_of(pid, "io", "\nwrite_bytes:", 1);
		usage.io_reads = usage.io_writes = -1;
	}
	return usage;
}

void usage_describe(const struct cgroup_usage *cgroup, json_object *stats)
{
	const struct cgroup_usage usage = or_else_the_vmm(*cgroup);
	const int64_t shim_cpu = usage_of_shim_cpu(), shim_memory = (int64_t)usage_of_shim_memory();
	const struct {
		const char *name;
		int64_t value, extra;
	} figures[] = {
		{ "cpu_us", usage.cpu_us, shim_cpu },
		{ "shim_cpu_us", shim_cpu },
		{ "throttled_us", usage.throttled_us },
		{ "throttled_periods", usage.throttled_periods },
		{ "memory", usage.memory, shim_memory + (int64_t)spare_memory() },
		{ "memory_cache", usage.memory_cache },
		{ "memory_peak", usage.memory_peak, (int64_t)spare_memory() },
		{ "shim_memory", shim_memory },
		{ "oom_kills", usage.oom_kills },
		{ "host_threads", usage.pids },
		{ "disk_used", (int64_t)usage_of_disk() },
		{ "io_read_bytes", usage.io_read_bytes },
		{ "io_written_bytes", usage.io_written_bytes },
		{ "io_reads", usage.io_reads },
		{ "io_writes", usage.io_writes },
		{ "connections", (int64_t)flow_total() },
	};

	for (size_t i = 0; i < ARRAY_LEN(figures); i++)
		if (figures[i].value >= 0)
			json_set_int(stats, figures[i].name, figures[i].value + figures[i].extra);
}
