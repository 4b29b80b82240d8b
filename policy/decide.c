#include "policy/decide.h"

#include "policy/core.h"

static enum decision_reason weigh(const struct grant *grant, const struct access *access,
				  int64_t now_ms)
{
	if (grant->kind != access->kind || !core_path_equal(grant->target, access->target))
		return DECISION_NO_GRANT;
	/* A lifetime that was never started would otherwise never end. */
	if (!core_is_live(grant->expires_at_ms, now_ms) ||
	    (grant->lifetime_ms != 0 && grant->expires_at_ms == 0))
		return DECISION_EXPIRED;
	return access->write && !grant->writable ? DECISION_READ_ONLY : DECISION_GRANTED;
}

struct decision policy_decide(const struct grant_set *live, const struct access *access,
			      int64_t now_ms)
{
	struct decision decision = { false, DECISION_NO_GRANT, live->count };

	for (size_t i = 0; i < live->count && !decision.allowed; i++) {
		enum decision_reason reason = weigh(&live->grants[i], access, now_ms);

		if (reason > decision.reason)
			decision = (struct decision){ reason == DECISION_GRANTED, reason, i };
	}
	return decision;
}

const char *decision_reason_name(enum decision_reason reason)
{
	static const char *const names[] = {
		[DECISION_NO_GRANT] = "no_grant",
		[DECISION_EXPIRED] = "expired",
		[DECISION_READ_ONLY] = "read_only",
		[DECISION_GRANTED] = "granted",
	};

	return names[reason];
}
