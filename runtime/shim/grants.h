/*
 * The grants of a running sandbox. One takes effect only after it is recorded, and stops having any
 * before its revocation is.
 */
#pragma once

#include "common/channel.h"
#include "policy/decide.h"

/* What makes grants of one kind real. */
struct grant_driver {
	/*
	 * The grant is recorded and live; `secret` is its value, or NULL. Call grants_started once,
	 * now or later, unless `stop` comes first. The pointer is good only during this call, in
	 * which the driver may complete the grant.
	 */
	void (*start)(struct grant *grant, const char *secret);
	/* The grant is no longer live, or failed to start. When this returns, the access is gone.
	 */
	void (*stop)(const struct grant *grant);
};

const struct grant_set *grants_live(void);
/* Unix milliseconds, for policy_decide. */
int64_t grants_now(void);

/* For drivers. `err` is NULL for success. Neither calls back into the driver before it returns. */
void grants_started(const struct grant *grant, const struct error *err);
/* The grant can no longer be served, and is revoked with this reason. */
void grants_lost(const struct grant *grant, const char *reason);

/* Starts the plan's grants, which its launch record covers. `secrets` maps names to values. */
int grants_launch(json_object *secrets, struct error *err);
/* Whether they have all started. */
bool grants_ready(void);
/* Whether none is on its way to taking effect. */
bool grants_are_settled(void);
/* Stops every grant, for the sandbox's end. */
void grants_end(void);

/* A "grant" message. The reply, which holds the grant as it took effect, is sent later. */
int grants_add(uint64_t peer, json_object *message, struct error *err);
/* A "revoke" message. */
int grants_revoke(json_object *message, struct error *err);
json_object *grants_to_json(void);
