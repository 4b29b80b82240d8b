/* What one launch asks for: its ceilings and its grants. Flags, policy files and the API fill it.
 */
#pragma once

#include "common/json.h"

#define LAUNCH_MAX_GRANTS 256
#define LAUNCH_MAX_VOLUMES 4

/* Zero means "not asked for": the node's default applies. */
struct ceilings {
	uint64_t memory; /* bytes, for the guest and its VMM together */
	uint64_t millicpus;
	uint64_t disk;       /* bytes of scratch disk */
	uint64_t timeout_ms; /* wall time; zero after defaults means none */
};

enum grant_kind {
	GRANT_MOUNT
};

struct grant {
	enum grant_kind kind;
	char *source; /* an absolute host path; the daemon resolves its links before admission */
	char *target; /* an absolute, normalised guest path */
	bool writable;
	uint64_t lifetime_ms;  /* as asked for; zero is unlimited */
	int64_t expires_at_ms; /* Unix time, set when the grant takes effect; zero is never */
};

struct volume {
	char *name;
	char *target;
};

struct launch_policy {
	struct ceilings ceilings;
	struct grant *grants;
	size_t grant_count;
	char *workspace; /* an absolute host path, or NULL */
	struct volume volumes[LAUNCH_MAX_VOLUMES];
	size_t volume_count;
};

/* Where relative paths and "~/" lead. Where a member is NULL, that form is refused. */
struct path_context {
	const char *base;
	const char *home;
};

void launch_policy_free(struct launch_policy *policy);

/* Adds to `policy`: a ceiling or workspace replaces an earlier one, grants and volumes accumulate.
 */
int launch_policy_from_json(json_object *object, const struct path_context *paths,
			    struct launch_policy *policy, struct error *err);
/* The same for the bytes of a file as a person saved it. Errors name the line. */
int launch_policy_from_text(const char *bytes, size_t length, const struct path_context *paths,
			    struct launch_policy *policy, struct error *err);
/* The same for one flag: "memory", "cpus", "disk", "timeout", "mount", "workspace" or "volume". */
int launch_policy_from_flag(const char *flag, const char *value, const struct path_context *paths,
			    struct launch_policy *policy, struct error *err);
/* One policy gives one document, which launch_policy_from_json reads back exactly. */
json_object *launch_policy_to_json(const struct launch_policy *policy);

/* The three readers above leave `policy` as it was when they fail. */

#define LAUNCH_VERSION 1
#define LAUNCH_MAX_VOLUME_NAME 64
#define autolaunch CLEANUP(launch_policy_free)

extern const struct json_key launch_keys[], launch_volume_keys[];

struct launch_policy launch_policy_copy(const struct launch_policy *policy);
/* Adds a copy. */
int launch_policy_add_grant(struct launch_policy *policy, const struct grant *grant,
			    struct error *err);
/* Refuses a guest path that a mount, a volume or the workspace already has. */
int launch_policy_check_target(const struct launch_policy *policy, const char *target,
			       struct error *err);
/* Accepts only a name that is safe as a file name. */
int launch_check_volume_name(const char *name, struct error *err);
