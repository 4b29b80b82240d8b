#include "runtime/shim/limits/hit.h"

#include "runtime/shim/record.h"
#include "runtime/shim/sandbox.h"

#define FIRST_PAUSE_MS 10000
#define LONGEST_PAUSE_MS 3600000

static struct tally {
	uint64_t total, recorded;
	uint64_t pause_ms;
	struct timer pause;
} tallies[CEILING_COUNT];

static void on_pause_over(struct timer *timer);

static void record(struct tally *tally)
{
	const struct ceiling *ceiling = &ceiling_table[tally - tallies];

	if (tally->recorded == tally->total)
		return;

	json_object *observed = json_object_new_object();
	json_set_string(observed, "ceiling", ceiling->name);
	json_set(observed, "limit",
		 quantity_to_json(ceiling->quantity,
				  ceiling_get(ceiling, &sandbox.plan.policy.ceilings)));
	json_set_int(observed, "count", (int64_t)(tally->total - tally->recorded));
	tally->recorded = tally->total;
	tally->pause_ms = MIN(2 * tally->pause_ms ?: FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
	loop_after(&tally->pause, tally->pause_ms, on_pause_over);
	record_after("ceiling", observed);
}

static void on_pause_over(struct timer *timer)
{
	record(container_of(timer, struct tally, pause));
}

void hit_note(const struct ceiling *ceiling, uint64_t count)
{
	struct tally *tally = &tallies[ceiling - ceiling_table];

	/* A broker chooses some of the counts. */
	tally->total += MIN(count, INT64_MAX - tally->total);
	if (!tally->pause.active && sandbox.phase < PHASE_STOPPED)
		record(tally);
}

void hit_flush(void)
{
	for (struct tally *tally = tallies; tally < tallies + CEILING_COUNT; tally++) {
		record(tally);
		loop_cancel(&tally->pause);
		tally->pause_ms = 0;
	}
}

json_object *hit_counts(void)
{
	json_object *counts = json_object_new_object();

	for (size_t i = 0; i < CEILING_COUNT; i++)
		if (tallies[i].total)
			json_set_int(counts, ceiling_table[i].name, (int64_t)tallies[i].total);
	return counts;
}
