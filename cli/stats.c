/* The commands that show what sandboxes use: stats and metrics. */
#include "cli/command.h"
#include "cli/show.h"
#include "common/short_id.h"
#include "common/units.h"

/* The use of CPUs is taken between two samples. */
#define FIRST_INTERVAL_US 500000
#define INTERVAL_US 1000000
#define CLEAR_SCREEN "\033[H\033[J"

/* As GET /v1/stats. A sandbox that was named must run at first, and may end later. */
static int sample(const struct options *options, bool first, json_object **all, struct error *err)
{
	if (options->arg_count == 0)
		return client_call("GET", "/v1/stats", NULL, all, err);

	*all = json_object_new_object();
	json_object *list = json_set_array(*all, "sandboxes");
	for (size_t i = 0; i < options->arg_count; i++) {
		autofree char *path = command_path("sandboxes", options->args[i], "/stats");
		json_object *stats = NULL;
		int result = client_call("GET", path, NULL, &stats, err);

		if (result == 0)
			json_object_array_add(list, stats);
		else if (first || (result != -ENOENT && result != -ESRCH && result != -EAGAIN))
			return result;
	}
	return 0;
}

static void add_cpus_used(json_object *stats, json_object *earlier)
{
	json_object *before = NULL;

	JSON_FOREACH(item, earlier)
		if (streq(json_get_string(item.value, "id", ""),
			  json_get_string(stats, "id", "")) &&
		    json_get_int(item.value, "uptime_ms", 0) < json_get_int(stats, "uptime_ms", 0))
			before = item.value;

	int64_t used = json_get_int(stats, "cpu_us", 0) - json_get_int(before, "cpu_us", 0);
	int64_t time = json_get_int(stats, "uptime_ms", 0) - json_get_int(before, "uptime_ms", 0);
	struct units_text cpus = units_cpus(MAX(used, 0) / MAX(time, 1));
	json_set(stats, "cpus_used", json_object_new_double_s(strtod(cpus.text, NULL), cpus.text));
}

static struct units_text size_of(json_object *object, const char *key)
{
	return json_get(object, key) ? units_size(json_get_int(object, key, 0))
				     : (struct units_text){ "-" };
}

static double number_of(json_object *object, const char *key)
{
	return json_object_get_double(json_get(object, key));
}

static void add_row(struct table *table, json_object *stats)
{
	json_object *ceilings = json_get(stats, "ceilings");
	const char *sandbox = json_get_string(stats, "name", "");
	autobuf struct buf hits = { 0 };

	if (json_get(stats, "hits")) {
		json_object_object_foreach(json_get(stats, "hits"), name, count)
		{
			if (json_object_get_int64(count) > 0)
				buf_printf(&hits, "%s%s", hits.length ? "," : "", name);
		}
	}
	table_add(table, "%.*s", short_id_width(sandbox), sandbox);
	table_add(table, "%.2f / %g", number_of(stats, "cpus_used"), number_of(ceilings, "cpus"));
	table_add(table, "%s / %s", size_of(stats, "memory").text,
		  size_of(ceilings, "memory").text);
	table_add(table, "%s / %s", size_of(stats, "disk_used").text,
		  size_of(ceilings, "disk").text);
	table_add(table, "%s", size_of(stats, "mount_bytes").text);
	table_add(table, "%s / %s", size_of(stats, "net_received").text,
		  size_of(stats, "net_sent").text);
	table_add(table, "%.0f", number_of(stats, "connections"));
	table_add(table, "%s", hits.length ? buf_text(&hits) : "-");
}

static void print_table(json_object *all)
{
	static const char *const headings[] = { "NAME",  "CPUS",         "MEMORY",
						"DISK",  "MOUNT WRITES", "NET IN / OUT",
						"FLOWS", "CEILINGS HIT", NULL };
	json_object *ledger = json_get(all, "ledger");
	json_object *reserved = json_get(ledger, "reserved"), *total = json_get(ledger, "capacity");
	struct table table = table_new(headings);

	JSON_FOREACH(stats, json_get(all, "sandboxes"))
		add_row(&table, stats.value);
	table_print(&table);
	if (!total)
		return;
	putchar('\n');
	show_line("Reserved: %s of %s memory, %g of %g CPUs, %s of %s disk; %.0f waiting",
		  size_of(reserved, "memory").text, size_of(total, "memory").text,
		  number_of(reserved, "cpus"), number_of(total, "cpus"),
		  size_of(reserved, "disk").text, size_of(total, "disk").text,
		  number_of(ledger, "waiting"));
}

static int stats(const struct options *options, struct error *err)
{
	const bool as_json = options_has(options, "json"), terminal = isatty(STDOUT_FILENO);
	const bool follow = options_has(options, "follow") ||
			    (terminal && !as_json && !options_has(options, "no-stream"));
	autojson json_object *earlier = NULL;

	if (sample(options, true, &earlier, err) < 0)
		return -err->code;
	usleep(json_length(json_get(earlier, "sandboxes")) ? FIRST_INTERVAL_US : 0);
	for (;; usleep(INTERVAL_US)) {
		autojson json_object *all = NULL;

		if (sample(options, false, &all, err) < 0)
			return -err->code;

		json_object *list = json_get(all, "sandboxes");
		JSON_FOREACH(item, list)
			add_cpus_used(item.value, json_get(earlier, "sandboxes"));
		if (as_json && follow) {
			puts(json_text(list));
		} else if (as_json) {
			show_json(list);
		} else {
			fputs(follow && terminal ? CLEAR_SCREEN : "", stdout);
			print_table(all);
		}
		if (!follow || fflush(stdout) != 0 || (options->arg_count && !json_length(list)))
			return EXIT_SUCCESS;
		json_object_put(earlier);
		earlier = take(all);
	}
}

static const struct option_spec stats_options[] = {
	{ "follow", 'f', NULL, "Print again each second, as it does on a terminal" },
	{ "no-stream", 0, NULL, "Print once, even on a terminal" },
	{ NULL },
};

const struct command command_stats = {
	.name = "stats",
	.arguments = "[NAME...]",
	.summary = "Show what running sandboxes use, beside their ceilings",
	.examples = "  sandboxctl stats\n"
		    "  sandboxctl stats --json dev | jq '.[0].memory'\n",
	.options = { stats_options, json_option },
	.most_args = MANY,
	.run = stats,
};

static int metrics(const struct options *options UNUSED, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };

	if (client_stream("GET", "/v1/metrics", NULL, &channel, NULL, err) < 0)
		return -err->code;
	if (file_read_fd(channel.fd, GIB, &channel.in) < 0)
		return error_sys(err, "cannot read the metrics");
	fputs(buf_text(&channel.in), stdout);
	return EXIT_SUCCESS;
}

const struct command command_metrics = {
	.name = "metrics",
	.arguments = "",
	.summary = "Print the node's metrics in Prometheus's text format",
	.examples = "  sandboxctl metrics | grep sandboxd_reserved\n",
	.run = metrics,
};
