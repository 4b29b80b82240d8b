/* Weighs one grant, for the search that leads up to a decision. Only policy/ includes this. */
#pragma once

#include "policy/statement.h"

/* DECISION_NO_GRANT if it does not bear on the question. `brokered` lets a rule cover a flow. */
/*@ assigns \nothing;
    ensures \result == DECISION_GRANTED ==> covers(grant, q, brokered); */
enum decision_reason cover_weigh(const struct grant *grant, const struct question *q,
				 bool brokered);

/* Whether it is live, of this kind, and has the host and port: in an HTTP rule, or not in one. */
/*@ assigns \nothing; */
bool cover_touches(const struct grant *grant, const struct question *q, enum grant_kind kind,
		   bool by_rule);

/*@ assigns \nothing; ensures \result ==> vouches(grant, q, d); */
bool cover_vouches(const struct grant *grant, const struct question *q, const struct dialling *d);
