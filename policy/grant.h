/*
 * One grant in each of its forms, and the grants of a running sandbox. Parsing trusts nothing, but
 * it does not admit: that is policy_admit_grant's job. Times are Unix milliseconds.
 */
#pragma once

#include "policy/launch.h"

extern const struct json_key grant_keys[], grant_allow_keys[], grant_secret_keys[],
	grant_publish_keys[];

/* "mount", "allow", "secret" or "publish": the flag, and the "kind" in JSON. */
const char *grant_kind_name(enum grant_kind kind);

void grant_free(struct grant *grant);
#define autogrant CLEANUP(grant_free)

/* The parsers fill `out` only when they succeed. */

/*
 * mount    SRC:DST[:ro|rw]
 * allow    HOST[:PORTS][/udp], a preset, or [METHODS ]URL
 * secret   NAME[=@FILE]@HOST[:PORTS]
 * publish  [[ADDRESS:]HOSTPORT:]PORT
 */
int grant_from_flag(const char *flag, const char *value, const struct path_context *paths,
		    struct grant *out, struct error *err);
/* What `revoke` takes: the same, or a mount's DST alone, which leaves the source NULL. */
int grant_match_from_flag(const char *flag, const char *value, const struct path_context *paths,
			  struct grant *out, struct error *err);
/* The value of --for. */
int grant_parse_lifetime(struct grant *grant, const char *text, struct error *err);
/* Takes what grant_to_json gives, or an element of a launch policy's "mounts". */
int grant_from_json(json_object *value, const struct path_context *paths, struct grant *out,
		    struct error *err);
/* Takes an element of the launch policy's list for that kind. */
int grant_from_item(enum grant_kind kind, json_object *value, const struct path_context *paths,
		    struct grant *out, struct error *err);

/*
 * {"kind": "mount", "source", "target", "access": "ro"|"rw"}, {"kind": "allow", "to"},
 * {"kind": "secret", "name", "host", "file"?} or {"kind": "publish", "address", "host_port"?,
 * "port"}; each with "for"? and "expires_at_ms"?.
 */
json_object *grant_to_json(const struct grant *grant);
/* "--mount /src:/dst:rw --for 10m", quoted for a shell and safe to print. */
NEVER_NULL char *grant_to_flags(const struct grant *grant);

struct grant grant_copy(const struct grant *grant);
bool grant_equal(const struct grant *a, const struct grant *b);
/*
 * A mount by target, and by source if `match` has one; an allow grant by its spelling; a secret by
 * name and host; a published port by the guest's port, and by the host's side if `match` has a port
 * there. Access and lifetime do not count.
 */
bool grant_matches(const struct grant *grant, const struct grant *match);
/* Starts the lifetime. An expiry that is already set can only move earlier. */
void grant_activate(struct grant *grant, int64_t now_ms);

/* In the order of granting, which only these functions may change. A zeroed set allows nothing. */
struct grant_set {
	struct grant *grants;
	size_t count, capacity;
	uint64_t last_serial;
	struct grant_index *index; /* without one, a decision looks at every grant */
	bool engine_network;       /* an engine supplied a network, and the node policy admits it */
};

void grant_set_free(struct grant_set *set);
/*
 * Adds an activated copy at the end. An expired mount holds its target until it is taken. An allow
 * grant or a secret that matches a live one replaces it and takes over its key, so a driver sees a
 * second start and no stop. A secret needs an allow grant for its host.
 */
int grant_set_add(struct grant_set *set, const struct grant *grant, int64_t now_ms,
		  struct error *err);
/* Whether grant_set_add would succeed. */
int grant_set_check(const struct grant_set *set, const struct grant *grant, struct error *err);
/* These two give NULL if there is none. The pointer lasts until the set next changes. */
struct grant *grant_set_match(const struct grant_set *set, const struct grant *match);
struct grant *grant_set_find(const struct grant_set *set, uint64_t key);
/*
 * These two move one grant to `removed`, for the caller to end, record and free. A match that has a
 * key matches by that alone.
 */
int grant_set_revoke(struct grant_set *set, const struct grant *match, struct grant *removed,
		     struct error *err);
bool grant_set_take_expired(struct grant_set *set, int64_t now_ms, struct grant *removed);
/* Zero if no grant expires. */
int64_t grant_set_next_expiry(const struct grant_set *set);
