/* What a cgroup's files say of its use, under one set of names for v1 and v2. */
#include <ctype.h>

#include "common/cgroup.h"
#include "common/file.h"

/* On v1, a limit of about this much means that there is none. */
#define NO_LIMIT (INT64_MAX / 2)

struct source {
	const char *file;
	const char *label; /* what the number follows; a file starts as if with a newline */
	int64_t divisor;
};

#define FIGURE(member) offsetof(struct cgroup_usage, member)

static const struct figure {
	size_t offset;
	enum cgroup_controller controller;
	struct source on[2]; /* v1 and v2 */
} figures[] = {
	/* clang-format off */
	{ FIGURE(cpu_us), CGROUP_CPUACCT,
	  { { "cpuacct.usage", "\n", 1000 }, { "cpu.stat", "\nusage_usec " } } },
	{ FIGURE(cpu_user_us), CGROUP_CPUACCT,
	  { { "cpuacct.usage_user", "\n", 1000 }, { "cpu.stat", "\nuser_usec " } } },
	{ FIGURE(cpu_system_us), CGROUP_CPUACCT,
	  { { "cpuacct.usage_sys", "\n", 1000 }, { "cpu.stat", "\nsystem_usec " } } },
	{ FIGURE(periods), CGROUP_CPU,
	  { { "cpu.stat", "\nnr_periods " }, { "cpu.stat", "\nnr_periods " } } },
	{ FIGURE(throttled_periods), CGROUP_CPU,
	  { { "cpu.stat", "\nnr_throttled " }, { "cpu.stat", "\nnr_throttled " } } },
	{ FIGURE(throttled_us), CGROUP_CPU,
	  { { "cpu.stat", "\nthrottled_time ", 1000 }, { "cpu.stat", "\nthrottled_usec " } } },
	{ FIGURE(memory), CGROUP_MEMORY,
	  { { "memory.usage_in_bytes", "\n" }, { "memory.current", "\n" } } },
	{ FIGURE(memory_peak), CGROUP_MEMORY,
	  { { "memory.max_usage_in_bytes", "\n" }, { "memory.peak", "\n" } } },
	{ FIGURE(memory_limit), CGROUP_MEMORY,
	  { { "memory.limit_in_bytes", "\n" }, { "memory.max", "\n" } } },
	{ FIGURE(memory_cache), CGROUP_MEMORY,
	  { { "memory.stat", "\ntotal_active_file " }, { "memory.stat", "\nactive_file " } } },
	{ FIGURE(memory_cache), CGROUP_MEMORY,
	  { { "memory.stat", "\ntotal_inactive_file " }, { "memory.stat", "\ninactive_file " } } },
	{ FIGURE(oom_kills), CGROUP_MEMORY,
	  { { "memory.oom_control", "\noom_kill " }, { "memory.events", "\noom_kill " } } },
	{ FIGURE(pids), CGROUP_PIDS, { { "pids.current", "\n" }, { "pids.current", "\n" } } },
	{ FIGURE(pids_limit), CGROUP_PIDS, { { "pids.max", "\n" }, { "pids.max", "\n" } } },
	{ FIGURE(io_read_bytes), CGROUP_IO,
	  { { "blkio.throttle.io_service_bytes", " Read " }, { "io.stat", " rbytes=" } } },
	{ FIGURE(io_written_bytes), CGROUP_IO,
	  { { "blkio.throttle.io_service_bytes", " Write " }, { "io.stat", " wbytes=" } } },
	{ FIGURE(io_reads), CGROUP_IO,
	  { { "blkio.throttle.io_serviced", " Read " }, { "io.stat", " rios=" } } },
	{ FIGURE(io_writes), CGROUP_IO,
	  { { "blkio.throttle.io_serviced", " Write " }, { "io.stat", " wios=" } } },
	/* clang-format on */
};

/* Figures that share a file are neighbours in the table, so the last one read is kept. */
struct reader {
	const char *file;
	struct buf text; /* empty if it could not be read */
};

static const char *read_source(struct reader *reader, const char *folder, const char *file)
{
	if (reader->file && streq(reader->file, file))
		return buf_text(&reader->text);

	autofree char *path = xasprintf("%s/%s", folder, file);
	struct error err;

	reader->file = file;
	buf_drop(&reader->text, reader->text.length);
	buf_add_text(&reader->text, "\n");
	if (file_read(AT_FDCWD, path, MIB, &reader->text, &err) < 0)
		buf_drop(&reader->text, reader->text.length);
	return buf_text(&reader->text);
}

static int64_t read_figure(const struct cgroup *cgroup, const struct figure *figure,
			   struct reader *reader)
{
	if (!cgroup->folders[figure->controller])
		return -1;

	const struct source *source = &figure->on[cgroup->version - 1];
	const char *at = read_source(reader, cgroup->folders[figure->controller], source->file);
	/* I/O has a line for each device that was used, so none means that none was. */
	int64_t sum = figure->controller == CGROUP_IO && *at ? 0 : -1;

	while ((at = strstr(at, source->label))) {
		at += strlen(source->label);
		if (isdigit((unsigned char)*at))
			sum = MAX(sum, 0) + strtoll(at, NULL, 10) / (source->divisor ?: 1);
	}
	/* Recent kernels count nothing on v1 unless some device is throttled. */
	if (sum == 0 && figure->controller == CGROUP_IO && cgroup->version == 1)
		return -1;
	return sum < NO_LIMIT ? sum : -1;
}

struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup)
{
	struct reader reader = { 0 };
	struct cgroup_usage usage;

	memset(&usage, -1, sizeof usage);
	for (const struct figure *figure = figures; figure < figures + ARRAY_LEN(figures);
	     figure++) {
		int64_t *slot = (int64_t *)((char *)&usage + figure->offset);
		int64_t value = read_figure(cgroup, figure, &reader);

		if (value >= 0)
			*slot = MAX(*slot, 0) + value;
	}
	buf_free(&reader.text);
	if (usage.cpu_us >= 0)
		usage.cpu_us -= cgroup->cpu_before_us;
	return usage;
}

int64_t cgroup_read_cpu(const struct cgroup *cgroup)
{
	struct reader reader = { 0 };
	int64_t used = read_figure(cgroup, &figures[0], &reader);

	buf_free(&reader.text);
	return used;
}
