#include "runtime/shim/limits/governor.h"

#include <malloc.h>

#include "policy/ceiling.h"
#include "runtime/shim/limits/hit.h"
#include "runtime/shim/limits/usage.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/spare.h"
#include "runtime/shim/vmm.h"

/*
 * The shim's memory is taken off only beyond these: itself, and a share of the ceiling for buffers.
 * A guest has been promised its RAM, and must not die of a few uploads to a slow server.
 */
#define SHIM_MEMORY (2 * MIB)
#define BUFFER_SHARE 40
/* Excess CPU time is paid back over this long, and no more than this long's worth is owed. */
#define REPAYMENT_MS 1000
#define LONGEST_DEBT_MS 5000
/* Each change of a quota also refills it, so small ones would give more than they take. */
#define LEAST_CHANGE_PERCENT 2
/* The guest always gets enough to read what the shim has for it. */
#define LEAST_SHARE_PERCENT 10

static uint64_t memory_held, millicpus_held; /* what is taken off the ceilings at present */
static int64_t debt_us;

static struct {
	uint64_t time_ms;
	int64_t cgroup_us, shim_us;
} last;

/* The millicpus to hold back, given what was used in the time since the last look. */
static int64_t choose_cpu(int64_t elapsed_ms, int64_t cgroup_us, int64_t shim_us)
{
	const int64_t ceiling = (int64_t)sandbox.plan.policy.ceilings.millicpus;
	const int64_t least =
		MAX(ceiling * LEAST_SHARE_PERCENT / 100, (int64_t)CEILING_OF(millicpus)->floor);
	/* Where a look falls within the kernel's period moves a sample by up to this much. */
	const int64_t jitter_us = ceiling * CGROUP_PERIOD_US / 1000;
	const int64_t share = shim_us / elapsed_ms;

	debt_us += cgroup_us + shim_us - ceiling * elapsed_ms;
	debt_us = MAX(MIN(debt_us, ceiling * LONGEST_DEBT_MS), -jitter_us);
	if (millicpus_held ? debt_us <= 0 && share * 100 < ceiling : debt_us <= jitter_us)
		return 0;
	return MIN(share + MAX(debt_us, 0) / REPAYMENT_MS, ceiling - least);
}

static void adjust_cpu(int64_t cgroup_us)
{
	const uint64_t ceiling = sandbox.plan.policy.ceilings.millicpus, now = loop_now();
	const int64_t shim_us = usage_of_shim_cpu();
	uint64_t wanted = millicpus_held;
	struct error err;

	if (last.time_ms && now > last.time_ms)
		wanted = choose_cpu((int64_t)(now - last.time_ms), cgroup_us - last.cgroup_us,
				    shim_us - last.shim_us);
	last.time_ms = now;
	last.cgroup_us = cgroup_us;
	last.shim_us = shim_us;

	uint64_t change = MAX(wanted, millicpus_held) - MIN(wanted, millicpus_held);
	if (change && (wanted == 0 || change * 100 >= ceiling * LEAST_CHANGE_PERCENT) &&
	    cgroup_set_limits(vmm_cgroup(), 0, ceiling - wanted, &err) == 0)
		millicpus_held = wanted;
}

uint64_t governor_buffers(void)
{
	return sandbox.plan.policy.ceilings.memory / BUFFER_SHARE;
}

static uint64_t excess_memory(void)
{
	const uint64_t own = usage_of_shim_memory();

	return (own - MIN(own, SHIM_MEMORY + governor_buffers())) / MIB * MIB;
}

void governor_adjust_memory(void)
{
	const uint64_t ceiling = sandbox.plan.policy.ceilings.memory;
	uint64_t wanted = excess_memory();
	struct error err;

	if (wanted && malloc_trim(0))
		wanted = excess_memory();
	wanted = MIN(wanted + roundup(spare_memory(), MIB), ceiling - MIB);
	if (wanted == memory_held)
		return;

	int result = cgroup_set_limits(vmm_cgroup(), ceiling - wanted, 0, &err);
	if (result == 0) {
		memory_held = wanted;
	} else if (result == -EBUSY) {
		hit_note(CEILING_OF(memory), 1);
		sandbox_stop(outcome_imposed(CAUSE_MEMORY));
	}
}

bool governor_adjust(int64_t cgroup_cpu_us)
{
	/* Until its greeting, a guest can give the shim no work. */
	if (sandbox.phase != PHASE_UP || cgroup_cpu_us < 0)
		return false;
	adjust_cpu(cgroup_cpu_us);
	governor_adjust_memory();
	return millicpus_held > 0;
}

int governor_change(const struct ceilings *next, struct error *err)
{
	const struct ceilings *present = &sandbox.plan.policy.ceilings;
	const uint64_t memory = next->memory == present->memory ? 0 : next->memory;
	const uint64_t millicpus = next->millicpus == present->millicpus ? 0 : next->millicpus;
	struct error unused;

	if ((memory || millicpus) && cgroup_set_limits(vmm_cgroup(), memory, millicpus, err) < 0) {
		if (memory)
			cgroup_set_limits(vmm_cgroup(), present->memory - memory_held, 0, &unused);
		return error_wrap(err, "cannot change the ceilings");
	}
	if (memory)
		memory_held = 0;
	if (millicpus)
		millicpus_held = debt_us = last.time_ms = 0;
	return 0;
}

void governor_lend_memory(bool lent)
{
	const uint64_t ceiling = sandbox.plan.policy.ceilings.memory;
	const uint64_t memory = lent ? 2 * ceiling : ceiling - memory_held;
	struct error err;

	if (vmm_cgroup()->version && cgroup_set_limits(vmm_cgroup(), memory, 0, &err) < 0 && !lent)
		sandbox_stop(outcome_imposed(CAUSE_MEMORY));
}
