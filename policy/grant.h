/*
 * One grant in each of its forms, and the grants of a running sandbox. Parsing trusts nothing, but
 * it does not admit: that is policy_admit_grant's job. Times are Unix milliseconds.
 */
#pragma once

#include "policy/launch.h"

extern const struct json_key grant_keys[];

void grant_free(struct grant *grant);
#define autogrant CLEANUP(grant_free)

/* The parsers fill `out` only when they succeed. */

/* The flag is "mount", and its value SRC:DST[:ro|rw]. */
int grant_from_flag(const char *flag, const char *value, const struct path_context *paths,
		    struct grant *out, struct error *err);
/* What `revoke` takes: the same, or DST alone, which leaves the source NULL. */
int grant_match_from_flag(const char *flag, const char *value, const struct path_context *paths,
			  struct grant *out, struct error *err);
/* The value of --for. */
int grant_parse_lifetime(struct grant *grant, const char *text, struct error *err);
/* Takes what grant_to_json gives, or an element of a launch policy's "mounts". */
int grant_from_json(json_object *value, const struct path_context *paths, struct grant *out,
		    struct error *err);

/* {"kind": "mount", "source", "target", "access": "ro"|"rw", "for"?, "expires_at_ms"?} */
json_object *grant_to_json(const struct grant *grant);
/* "--mount /src:/dst:rw --for 10m", quoted for a shell and safe to print. */
NEVER_NULL char *grant_to_flags(const struct grant *grant);

struct grant grant_copy(const struct grant *grant);
bool grant_equal(const struct grant *a, const struct grant *b);
/* By kind and target, and by source if `match` has one. Access and lifetime do not count. */
bool grant_matches(const struct grant *grant, const struct grant *match);
/* Starts the lifetime. An expiry that is already set can only move earlier. */
void grant_activate(struct grant *grant, int64_t now_ms);

/* In the order of granting, each with a target of its own. A zeroed set allows nothing. */
struct grant_set {
	struct grant *grants;
	size_t count;
};

void grant_set_free(struct grant_set *set);
/* Adds an activated copy at the end. An expired grant holds its target until it is taken. */
int grant_set_add(struct grant_set *set, const struct grant *grant, int64_t now_ms,
		  struct error *err);
/* These two move one grant to `removed`, for the caller to end, record and free. */
int grant_set_revoke(struct grant_set *set, const struct grant *match, struct grant *removed,
		     struct error *err);
bool grant_set_take_expired(struct grant_set *set, int64_t now_ms, struct grant *removed);
/* Zero if no grant expires. */
int64_t grant_set_next_expiry(const struct grant_set *set);
