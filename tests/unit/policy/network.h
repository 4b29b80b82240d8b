/* Short ways to make network grants and accesses. */
#pragma once

#include "policy/decide.h"
#include "tests/unit/policy/fixture.h"

#define autoset CLEANUP(grant_set_free)
#define FLOW(name, number) (&(struct access){ GRANT_ALLOW, .host = (name), .port = (number) })
#define REQUEST(verb, name, place)                                                \
	(&(struct access){ GRANT_ALLOW, .host = (name), .port = 443, .tls = true, \
			   .method = (verb), .path = (place) })

static inline struct grant grant_from(const char *flag, const char *value)
{
	struct grant grant = { 0 };
	struct error err;

	if (grant_from_flag(flag, value, &paths, &grant, &err) < 0)
		fail_msg("%s: %s", value, err.message);
	return grant;
}

/* The grants of a launch policy, started at time 0. */
static inline struct grant_set set_of(const char *text)
{
	autolaunch struct launch_policy launch = launch_of(text);
	struct grant_set set = { 0 };
	struct error err;

	for (size_t i = 0; i < launch.grant_count; i++)
		if (grant_set_add(&set, &launch.grants[i], 0, &err) < 0)
			fail_msg("%s: %s", text, err.message);
	return set;
}

static inline bool allows(const struct grant_set *set, const struct access *access)
{
	return policy_decide(set, access, 0).allowed;
}

static inline int revoke_flag(struct grant_set *set, const char *flag, const char *value)
{
	autogrant struct grant match = grant_from(flag, value), removed = { 0 };
	struct error err;

	return grant_set_revoke(set, &match, &removed, &err);
}
