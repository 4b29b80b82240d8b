/*
 * The one decision: may this guest do this, now? It trusts the grants, which were admitted, and
 * nothing in the access. It allocates nothing and changes nothing.
 */
#pragma once

#include "policy/grant.h"

struct access {
	enum grant_kind kind;
	const char *target; /* of the mount, exactly as granted; not a path inside it */
	bool write;
};

/* Zero denies. Where several grants have the target, the later reason prevails. */
enum decision_reason {
	DECISION_NO_GRANT,
	DECISION_EXPIRED,
	DECISION_READ_ONLY,
	DECISION_GRANTED,
};

struct decision {
	bool allowed;
	enum decision_reason reason;
	size_t grant; /* the index of the grant behind the reason; the set's count if there is none
		       */
};

struct decision policy_decide(const struct grant_set *live, const struct access *access,
			      int64_t now_ms);

/* For the record: "no_grant", "expired", "read_only" or "granted". */
const char *decision_reason_name(enum decision_reason reason);
