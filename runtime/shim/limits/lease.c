#include "runtime/shim/limits/lease.h"

#include "runtime/shim/limits/hit.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"

static struct timer expiry;

static uint64_t term(void)
{
	return sandbox.plan.policy.ceilings.lease_ms;
}

static void on_expired(struct timer *timer UNUSED)
{
	if (sandbox.phase >= PHASE_STOPPING || sandbox.outcome.cause != CAUSE_UNKNOWN)
		return;
	hit_note(CEILING_OF(lease_ms), 1);
	sandbox_kill(outcome_imposed(CAUSE_LEASE));
}

void lease_renew(void)
{
	if (expiry.active)
		loop_after(&expiry, term(), on_expired);
}

void lease_note_step(void)
{
	if (term() == 0)
		return;
	/* Its owner is still waiting for a guest that boots, which has a deadline of its own. */
	if (peer_any_attached() || streq(process_main_status(), "creating"))
		loop_cancel(&expiry);
	else if (!expiry.active)
		loop_after(&expiry, term(), on_expired);
}

void lease_describe(json_object *stats)
{
	uint64_t now = loop_now(), end = expiry.active ? MAX(expiry.deadline, now) : now + term();

	if (term())
		json_set_int(stats, "lease_left_ms", (int64_t)(end - now));
}
