#include "runtime/shim/limits/limits.h"

#include "common/pace.h"
#include "common/strv.h"
#include "runtime/shim/limits/allowance.h"
#include "runtime/shim/limits/bandwidth.h"
#include "runtime/shim/limits/governor.h"
#include "runtime/shim/limits/history.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/limits/lease.h"
#include "runtime/shim/limits/usage.h"
#include "runtime/shim/output.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

/* How often use is looked at while the shim has work, and while it has none. */
#define BUSY_CHECK_MS 500
#define IDLE_CHECK_MS 10000
/* A VMM's own threads take a guest with whole CPUs just over its quota now and then. */
#define NOTABLE_THROTTLING_US 1000000
/* The rest of a scratch disk is tables that its filesystem never needs to write. */
#define FULL_DISK_PERCENT 85

static struct timer wall_timer, check_timer;
static uint64_t started_at;
static bool just_checked;
static struct ceilings booted_with;

static struct {
	struct pace pace;
	uint64_t count;
} records;

static struct ceilings *ceilings(void)
{
	return &sandbox.plan.policy.ceilings;
}

static void on_wall_time_over(struct timer *timer UNUSED)
{
	if (sandbox.phase >= PHASE_STOPPING)
		return;
	hit_note(CEILING_OF(timeout_ms), 1);
	sandbox_kill(outcome_imposed(CAUSE_TIMEOUT));
}

/* All but the cgroup's and the VMM's. The rest are read where they are used. */
static void apply(void)
{
	uint64_t timeout = ceilings()->timeout_ms, passed = loop_now() - started_at;

	if (timeout)
		loop_after(&wall_timer, timeout - MIN(timeout, passed), on_wall_time_over);
	allowance_set(ceilings());
	bandwidth_set(ceilings()->net_bandwidth, governor_buffers());
}

/* These are enforced by others, who only leave figures behind. */
static void look_for_hits(const struct cgroup_usage *usage)
{
	static int64_t throttled_us, throttled_periods, oom_kills;
	static bool was_full;
	bool full = usage_of_disk() / FULL_DISK_PERCENT >= ceilings()->disk / 100;

	if (usage->throttled_us - throttled_us >= NOTABLE_THROTTLING_US) {
		hit_note(CEILING_OF(millicpus), usage->throttled_periods - throttled_periods);
		throttled_us = usage->throttled_us;
		throttled_periods = usage->throttled_periods;
	}
	if (usage->oom_kills > oom_kills) {
		hit_note(CEILING_OF(memory), usage->oom_kills - oom_kills);
		oom_kills = usage->oom_kills;
	}
	if (full && !was_full)
		hit_note(CEILING_OF(disk), 1);
	was_full = full;
}

static void on_check(struct timer *timer)
{
	struct cgroup_usage usage = cgroup_read_usage(vmm_cgroup());
	uint64_t uptime = loop_now() - started_at;
	/* A guest can be busy while the shim is not, and a short life needs its history too. */
	uint64_t idle = MIN(MAX(uptime / 8, BUSY_CHECK_MS), IDLE_CHECK_MS);

	look_for_hits(&usage);
	if (sandbox.phase < PHASE_STOPPING)
		history_note(uptime, &usage, false);
	loop_after(timer, governor_adjust(usage.cpu_us) ? BUSY_CHECK_MS : idle, on_check);
	just_checked = true;
}

int limits_start(struct error *err)
{
	if (allowance_create(err) < 0)
		return -err->code;
	started_at = loop_now();
	booted_with = *ceilings();
	apply();
	loop_after(&check_timer, BUSY_CHECK_MS, on_check);
	return 0;
}

void limits_note_step(void)
{
	if (sandbox.phase >= PHASE_STOPPED)
		loop_cancel(&check_timer);
	if (!check_timer.active)
		return;
	allowance_note_hits();
	lease_note_step();
	if (!just_checked && check_timer.deadline > loop_now() + BUSY_CHECK_MS)
		loop_after(&check_timer, BUSY_CHECK_MS, on_check);
	just_checked = false;
}

/* Dying takes CPU time too, and on a sliver of a CPU would take seconds. */
void limits_note_stopping(void)
{
	struct error err;

	if (ceilings()->millicpus < 1000)
		cgroup_set_limits(vmm_cgroup(), 0, 1000, &err);
}

void limits_finish(json_object *figures)
{
	struct cgroup_usage usage = cgroup_read_usage(vmm_cgroup());

	loop_cancel(&check_timer);
	if (usage.memory_peak >= 0)
		json_set_int(figures, "memory_peak", usage.memory_peak);
	if (usage.cpu_us >= 0)
		json_set_int(figures, "cpu_ms", (usage.cpu_us + usage_of_shim_cpu()) / 1000);
	history_note(loop_now() - started_at, &usage, true);
	json_set(figures, "history", history_describe());
	look_for_hits(&usage);
	allowance_note_hits();
	hit_flush();
}

uint64_t limits_charge_record(bool may_wait)
{
	uint64_t now = loop_now(), wait = may_wait ? pace_wait(&records.pace, now) : 0;

	records.count++;
	pace_charge(&records.pace, 1, ceilings()->record_rate, now);
	if (wait)
		hit_note(CEILING_OF(record_rate), 1);
	return wait;
}

json_object *limits_stats(void)
{
	json_object *stats = json_object_new_object();
	json_object *limits = json_set_object(stats, "ceilings");
	struct cgroup_usage usage = cgroup_read_usage(vmm_cgroup());

	if (check_timer.active)
		look_for_hits(&usage);
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		uint64_t amount = ceiling_get(ceiling, ceilings());

		if (ceiling == CEILING_OF(millicpus))
			json_set(limits, ceiling->name, quantity_to_json(&quantity_cpus, amount));
		else if (amount)
			json_set_int(limits, ceiling->name, (int64_t)amount);
	}
	json_set(stats, "hits", hit_counts());
	json_set_int(stats, "uptime_ms", (int64_t)(loop_now() - started_at));
	usage_describe(&usage, stats);
	allowance_describe(stats);
	bandwidth_describe(stats);
	lease_describe(stats);
	json_set_int(stats, "output_kept", (int64_t)output_size());
	json_set_int(stats, "records", (int64_t)records.count);
	return stats;
}

/* Changing them */

static int refuse_live(const struct ceiling *ceiling, const char *why, struct error *err)
{
	error_set(err, ENOTSUP, "cannot change %s while the sandbox runs: %s", ceiling->name, why);
	if (!sandbox.plan.keep)
		return -ENOTSUP;
	return error_hint(err, "stop it, update it, and start it again");
}

static int check_update(const struct ceilings *next, struct error *err)
{
	const struct ceiling *const of_cgroup[] = { CEILING_OF(memory), CEILING_OF(millicpus) };
	const struct ceiling *const of_vmm[] = { CEILING_OF(disk), CEILING_OF(disk_iops),
						 CEILING_OF(disk_bandwidth) };
	struct cgroup_usage usage = cgroup_read_usage(vmm_cgroup());
	int64_t held = usage.memory - MAX(usage.memory_cache, 0);

	for (size_t i = 0; i < ARRAY_LEN(of_cgroup); i++)
		if (vmm_cgroup()->version == 0 &&
		    ceiling_get(of_cgroup[i], next) != ceiling_get(of_cgroup[i], ceilings()))
			return refuse_live(of_cgroup[i], "it has no cgroup", err);
	for (size_t i = 0; i < ARRAY_LEN(of_vmm); i++)
		if (ceiling_get(of_vmm[i], next) != ceiling_get(of_vmm[i], ceilings()))
			return refuse_live(of_vmm[i], "its VMM was given that when it started",
					   err);
	if (next->memory < ceilings()->memory && held > (int64_t)next->memory) {
		error_set(err, EBUSY, "cannot set memory to %s: the sandbox holds %s",
			  units_size(next->memory).text, units_size(held).text);
		return error_hint(err, "a guest gives memory back only when it stops");
	}
	return 0;
}

/* The machine keeps the size that it booted with. */
static json_object *explain_update(const struct ceilings *changes)
{
	json_object *notes = json_object_new_array();
	autostrv char **lines = NULL;
	unsigned vcpus = (unsigned)((booted_with.millicpus + 999) / 1000);

	if (changes->memory > booted_with.memory)
		strv_add(&lines, "the guest sees the added memory once it starts again");
	else if (changes->memory && changes->memory < booted_with.memory)
		strv_add(&lines, "the guest still sees the memory that it started with, and is "
				 "killed if it uses more than the new ceiling");
	if (changes->millicpus > vcpus * UINT64_C(1000))
		strv_addf(&lines, "the guest has %u vCPU%s until it starts again", vcpus,
			  vcpus == 1 ? "" : "s");
	STRV_FOREACH(line, lines)
		json_object_array_add(notes, json_object_new_string(*line));
	return notes;
}

int limits_update(json_object *message, json_object *reply, struct error *err)
{
	struct ceilings changes = { 0 }, next = *ceilings();

	if (!check_timer.active || sandbox.phase >= PHASE_STOPPING)
		return error_set(err, ESRCH, "the sandbox is not running");
	if (ceilings_from_json(json_get(message, "ceilings"), &changes, err) < 0)
		return -err->code;
	ceilings_merge(&next, &changes);
	if (check_update(&next, err) < 0)
		return -err->code;
	json_set(reply, "notes", explain_update(&changes));
	if (json_get_bool(message, "check"))
		return 0;
	if (governor_change(&next, err) < 0)
		return -err->code;

	/* What was counted belongs with the ceilings that it was counted against. */
	hit_flush();
	if (next.record_rate != ceilings()->record_rate)
		records.pace = (struct pace){ 0 };
	*ceilings() = next;
	apply();
	lease_renew();
	output_trim();
	sandbox_announce();
	return 0;
}
