#include "daemon/metrics.h"

#include <inttypes.h>

#include "daemon/sandbox/sandbox.h"
#include "policy/ceiling.h"

static const char *const statuses[METRICS_STATUSES] = { "creating", "created", "running",
							"stopped" };
static const char *const causes[METRICS_CAUSES] = { "exit", "signal", "timeout", "memory",
						    "disk", "lease",  "killed",  "failure" };

/* A name that ends in "_total" is a counter. The value is that of `key`, divided by `scale`. */
struct metric {
	const char *name, *help;
	const char *section, *key;
	double scale;
};

static const struct metric of_node[] = {
	/* clang-format off */
	{ "capacity_memory_bytes", "Memory that may be promised", "capacity", "memory" },
	{ "capacity_cpus", "CPUs that may be promised", "capacity", "cpus" },
	{ "capacity_disk_bytes", "Disk that may be promised", "capacity", "disk" },
	{ "capacity_descriptors", "Descriptors that may be promised", "capacity", "descriptors" },
	{ "reserved_memory_bytes", "Memory that is promised", "reserved", "memory" },
	{ "reserved_cpus", "CPUs that are promised", "reserved", "cpus" },
	{ "reserved_disk_bytes", "Disk that is promised", "reserved", "disk" },
	{ "reserved_descriptors", "Descriptors that are promised", "reserved", "descriptors" },
	{ "lent_memory_bytes", "Memory of spares and of templates being made, which launches take back", NULL, "lent" },
	{ "spares", "Spare VMs that are ready", NULL, "spares" },
	{ "launches_waiting", "Launches in the queue for room", NULL, "waiting" },
	{ "launches_admitted_total", "Launches that got room", NULL, "admitted" },
	{ "launches_queued_total", "Launches that had to wait for room", NULL, "queued" },
	{ "launches_refused_total", "Launches that got no room", NULL, "refused" },
	/* clang-format on */
};

static const struct metric of_sandbox[] = {
	/* clang-format off */
	{ "uptime_seconds", "Time since the launch", NULL, "uptime_ms", 1e3 },
	{ "cpu_seconds_total", "CPU time of the VMM, brokers and shim", NULL, "cpu_us", 1e6 },
	{ "cpu_throttled_seconds_total", "Time held back by the quota", NULL, "throttled_us", 1e6 },
	{ "cpu_limit", "The ceiling on CPUs", "ceilings", "cpus" },
	{ "memory_bytes", "Memory of the VMM, brokers and shim", NULL, "memory" },
	{ "memory_cache_bytes", "The part of that which can be reclaimed", NULL, "memory_cache" },
	{ "memory_limit_bytes", "The ceiling on memory", "ceilings", "memory" },
	{ "oom_kills_total", "Host processes killed for memory", NULL, "oom_kills" },
	{ "disk_bytes", "Space that the scratch disk occupies", NULL, "disk_used" },
	{ "disk_limit_bytes", "The ceiling on the scratch disk", "ceilings", "disk" },
	{ "io_read_bytes_total", "Bytes read from the host's devices", NULL, "io_read_bytes" },
	{ "io_written_bytes_total", "Bytes written to the host's devices", NULL, "io_written_bytes" },
	{ "mount_written_bytes_total", "Bytes written to mounts", NULL, "mount_bytes" },
	{ "mount_files_total", "Files created on mounts", NULL, "mount_files" },
	{ "network_sent_bytes_total", "Bytes that the guest sent", NULL, "net_sent" },
	{ "network_received_bytes_total", "Bytes that the guest received", NULL, "net_received" },
	{ "connections", "Network flows that are open", NULL, "connections" },
	{ "records_total", "Audit records that the shim asked for", NULL, "records" },
	{ "lease_left_seconds", "Time until the lease ends", NULL, "lease_left_ms", 1e3 },
	/* clang-format on */
};

static uint64_t exits[METRICS_CAUSES];

static void tally(const char *word, const char *const *words, size_t count, uint64_t *counts)
{
	for (size_t i = 0; i < count; i++)
		counts[i] += streq(word, words[i]);
}

void metrics_note_exit(json_object *report)
{
	tally(json_get_string(report, "cause", "failure"), causes, METRICS_CAUSES, exits);
}

struct metrics_counts metrics_count(void)
{
	struct metrics_counts counts = { 0 };

	memcpy(counts.exits, exits, sizeof exits);
	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		if (sandbox->facts)
			tally(sandbox_status(sandbox), statuses, METRICS_STATUSES,
			      counts.sandboxes);
	return counts;
}

static void add_head(const char *prefix, const char *name, const char *help, struct buf *out)
{
	buf_printf(out, "# HELP %s%s %s.\n# TYPE %s%s %s\n", prefix, name, help, prefix, name,
		   streq(strrchr(name, '_') ?: "", "_total") ? "counter" : "gauge");
}

static void add_value(const char *prefix, const struct metric *metric, const char *labels,
		      json_object *from, struct buf *out)
{
	json_object *value =
		json_get(metric->section ? json_get(from, metric->section) : from, metric->key);

	if (value)
		buf_printf(out, "%s%s%s %.15g\n", prefix, metric->name, labels,
			   json_object_get_double(value) / (metric->scale ?: 1));
}

/* Neither a name nor an id can hold a character that needs escaping. */
static char *labels_of(json_object *sandbox, const char *ceiling)
{
	return xasprintf(ceiling ? "{id=\"%s\",name=\"%s\",ceiling=\"%s\"}"
				 : "{id=\"%s\",name=\"%s\"}%.0s",
			 json_get_string(sandbox, "id", ""), json_get_string(sandbox, "name", ""),
			 ceiling ?: "");
}

static void add_sandboxes(json_object *sandboxes, struct buf *out)
{
	const char *prefix = "sandboxd_sandbox_";
	struct metric hits = { "ceiling_hits_total", "Times that a ceiling held it back", "hits" };

	for (size_t i = 0; i < ARRAY_LEN(of_sandbox); i++) {
		add_head(prefix, of_sandbox[i].name, of_sandbox[i].help, out);
		JSON_FOREACH(sandbox, sandboxes) {
			autofree char *labels = labels_of(sandbox.value, NULL);

			add_value(prefix, &of_sandbox[i], labels, sandbox.value, out);
		}
	}
	add_head(prefix, hits.name, hits.help, out);
	JSON_FOREACH(sandbox, sandboxes) {
		for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
			autofree char *labels = labels_of(sandbox.value, ceiling->name);

			hits.key = ceiling->name;
			add_value(prefix, &hits, labels, sandbox.value, out);
		}
	}
}

void metrics_format(const struct metrics_counts *counts, json_object *stats, struct buf *out)
{
	const char *prefix = "sandboxd_";

	add_head(prefix, "build_info", "The daemon's version", out);
	buf_printf(out, "%sbuild_info{version=\"" SANDBOXD_VERSION "\"} 1\n", prefix);
	add_head(prefix, "sandboxes", "Sandboxes, by status", out);
	for (size_t i = 0; i < METRICS_STATUSES; i++)
		buf_printf(out, "%ssandboxes{status=\"%s\"} %" PRIu64 "\n", prefix, statuses[i],
			   counts->sandboxes[i]);
	add_head(prefix, "exits_total", "Sandboxes that have ended, by cause", out);
	for (size_t i = 0; i < METRICS_CAUSES; i++)
		buf_printf(out, "%sexits_total{cause=\"%s\"} %" PRIu64 "\n", prefix, causes[i],
			   counts->exits[i]);
	for (size_t i = 0; i < ARRAY_LEN(of_node); i++) {
		add_head(prefix, of_node[i].name, of_node[i].help, out);
		add_value(prefix, &of_node[i], "", json_get(stats, "ledger"), out);
	}
	add_sandboxes(json_get(stats, "sandboxes"), out);
}
