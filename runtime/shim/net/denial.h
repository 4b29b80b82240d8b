/*
 * Records the flows that were denied, and tells the user how to allow them. A guest can ask without
 * end, so both are limited: what is beyond the limits is counted.
 */
#pragma once

#include "policy/decide.h"

/* In each period, so many destinations get a record of their own, and so many a notice. */
#define DENIAL_PERIOD_MS 10000
#define DENIAL_MAX_RECORDS 32
#define DENIAL_MAX_NOTICES 10

/* The start of every record about a flow: {"protocol", "name" or "address", "port"}, and a
 * request's "method" and "path". */
json_object *denial_describe(const struct access *flow);

/* `address` is the one that the flow's name led to, or NULL. */
void denial_by_policy(const struct access *flow, enum decision_reason reason, const char *address);
/* What it tells the user, for the caller to free. The hint is NULL if no grant would help. */
NEVER_NULL char *denial_text(const struct access *flow, enum decision_reason reason,
			     const char *address);
char *denial_hint(const struct access *flow, enum decision_reason reason, const char *address);
/* For a limit of ours, which no grant lifts. `reason` is for the record, `text` for the user. */
void denial_by_limit(const struct access *flow, const char *reason, const char *text);
/* For a request whose server's certificate did not verify. */
void denial_by_certificate(const struct access *flow);

/* Lets each destination have a notice again, as for a client that has seen none. */
void denial_forget(void);
/* Records the counts now. */
void denial_flush(void);
