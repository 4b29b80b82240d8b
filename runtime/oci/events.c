/* events: what the container's cgroup has used, in the form that runc gives it. */
#include <poll.h>

#include "common/units.h"
#include "runtime/oci/commands.h"

#define NS_PER_US 1000

static void set_figure(json_object *object, const char *key, int64_t figure, int64_t factor)
{
	if (figure >= 0)
		json_set_int(object, key, figure * factor);
}

static void set_transfers(json_object *object, const char *key, int64_t read, int64_t written)
{
	json_object *list = json_set_array(object, key);

	for (int writes = 0; writes < 2 && read >= 0; writes++) {
		json_object *entry = json_object_new_object();

		json_set_string(entry, "op", writes ? "Write" : "Read");
		json_set_int(entry, "value", writes ? written : read);
		json_object_array_add(list, entry);
	}
}

static json_object *describe(const struct cgroup_usage *usage)
{
	json_object *data = json_object_new_object();
	json_object *cpu = json_set_object(data, "cpu"), *memory = json_set_object(data, "memory");
	json_object *time = json_set_object(cpu, "usage"),
		    *bytes = json_set_object(memory, "usage");
	json_object *throttling = json_set_object(cpu, "throttling");
	json_object *pids = json_set_object(data, "pids"), *io = json_set_object(data, "blkio");

	set_figure(time, "total", usage->cpu_us, NS_PER_US);
	set_figure(time, "user", usage->cpu_user_us, NS_PER_US);
	set_figure(time, "kernel", usage->cpu_system_us, NS_PER_US);
	set_figure(throttling, "periods", usage->periods, 1);
	set_figure(throttling, "throttledPeriods", usage->throttled_periods, 1);
	set_figure(throttling, "throttledTime", usage->throttled_us, NS_PER_US);
	set_figure(bytes, "usage", usage->memory, 1);
	set_figure(bytes, "max", usage->memory_peak, 1);
	set_figure(bytes, "limit", usage->memory_limit, 1);
	set_figure(memory, "cache", usage->memory_cache, 1);
	set_figure(pids, "current", usage->pids, 1);
	set_figure(pids, "limit", usage->pids_limit, 1);
	set_transfers(io, "ioServiceBytesRecursive", usage->io_read_bytes, usage->io_written_bytes);
	set_transfers(io, "ioServicedRecursive", usage->io_reads, usage->io_writes);
	json_set_object(data, "hugetlb");
	return data;
}

/* Takes over `data`. False if nobody reads what we print. */
static bool print_event(const struct container *container, const char *type, json_object *data)
{
	autojson json_object *event = json_object_new_object();

	json_set_string(event, "type", type);
	json_set_string(event, "id", container->id);
	json_set(event, "data", data);
	return puts(json_text(event)) >= 0 && fflush(stdout) == 0;
}

int command_events(struct invocation *call, struct error *err)
{
	const struct container *container = &call->container;
	CLEANUP(cgroup_free) struct cgroup cgroup = container_cgroup(container);
	autoclose int stand_in = container_open_stand_in(container, err);
	struct cgroup_usage usage = cgroup_read_usage(&cgroup);
	uint64_t interval;

	if (stand_in < 0 ||
	    units_parse_duration(options_get(&call->own, "interval") ?: "5s", &interval, err) < 0)
		return -err->code;
	if (interval == 0)
		return error_set(err, EINVAL, "--interval must be above zero");

	for (bool more = true; more && print_event(container, "stats", describe(&usage));) {
		int64_t oom_kills = usage.oom_kills;

		more = !options_has(&call->own, "stats") &&
		       poll(&(struct pollfd){ stand_in, POLLIN }, 1, (int)MIN(interval, INT_MAX)) ==
			       0;
		usage = cgroup_read_usage(&cgroup);
		if (usage.oom_kills > oom_kills && !options_has(&call->own, "stats"))
			print_event(container, "oom", NULL);
	}
	return EXIT_SUCCESS;
}
