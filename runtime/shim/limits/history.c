#include "runtime/shim/limits/history.h"

#include "runtime/shim/limits/bandwidth.h"
#include "runtime/shim/limits/usage.h"

#define MOST_SAMPLES 64

/* As in stats. */
static const char *const figures[] = { "uptime_ms", "memory",   "cpu_us",
				       "disk_used", "net_sent", "net_received" };
enum {
	UPTIME,
	MEMORY
};

static int64_t samples[MOST_SAMPLES][ARRAY_LEN(figures)];
static size_t count;
static int64_t spacing_ms;

/* The other figures only grow, but a peak of memory would be lost. */
static void thin_out(void)
{
	for (size_t i = 0; i < MOST_SAMPLES / 2; i++) {
		int64_t peak = MAX(samples[2 * i][MEMORY], samples[2 * i + 1][MEMORY]);

		memcpy(samples[i], samples[2 * i + 1], sizeof samples[i]);
		samples[i][MEMORY] = peak;
	}
	count = MOST_SAMPLES / 2;
	spacing_ms = samples[count - 1][UPTIME] / (int64_t)count;
}

void history_note(uint64_t uptime_ms, const struct cgroup_usage *cgroup, bool last)
{
	if (!last && count > 0 && (int64_t)uptime_ms - samples[count - 1][UPTIME] < spacing_ms)
		return;
	if (count == MOST_SAMPLES)
		thin_out();

	autojson json_object *stats = json_object_new_object();
	json_set_int(stats, "uptime_ms", (int64_t)uptime_ms);
	usage_describe(cgroup, stats);
	bandwidth_describe(stats);
	for (size_t i = 0; i < ARRAY_LEN(figures); i++)
		samples[count][i] =
			json_get_int(stats, figures[i], count ? samples[count - 1][i] : 0);
	/* By then the VMM has gone, and its memory with it. */
	if (last && count > 0)
		samples[count][MEMORY] = samples[count - 1][MEMORY];
	count += !last || count > 0;
}

json_object *history_describe(void)
{
	json_object *history = count > 0 ? json_object_new_object() : NULL;

	for (size_t i = 0; history && i < ARRAY_LEN(figures); i++) {
		json_object *series = json_set_array(history, figures[i]);

		for (size_t sample = 0; sample < count; sample++)
			json_object_array_add(series, json_object_new_int64(samples[sample][i]));
	}
	return history;
}
