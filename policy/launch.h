/* What one launch asks for: its ceilings and its grants. Flags, policy files and the API fill it.
 */
#pragma once

#include "common/json.h"
#include "policy/destination.h"

#define LAUNCH_MAX_MOUNTS 256
#define LAUNCH_MAX_ALLOWS 10000
#define LAUNCH_MAX_SECRETS 64
#define LAUNCH_MAX_PUBLISHED 256
#define LAUNCH_MAX_GRANTS \
	(LAUNCH_MAX_MOUNTS + LAUNCH_MAX_ALLOWS + LAUNCH_MAX_SECRETS + LAUNCH_MAX_PUBLISHED)
#define LAUNCH_MAX_VOLUMES 4

/* Zero means "not asked for": the node's default applies. If that is zero too, there is none. */
struct ceilings {
	uint64_t memory; /* bytes, for the guest and its VMM together */
	uint64_t millicpus;
	uint64_t disk;                      /* bytes of scratch disk */
	uint64_t timeout_ms;                /* wall time */
	uint64_t disk_iops, disk_bandwidth; /* a second, reads and writes together */
	uint64_t mount_bytes, mount_files;  /* written and created, on all mounts together */
	uint64_t net_bandwidth;             /* bytes a second, each way */
	uint64_t connections;               /* at once */
	uint64_t output_kept;               /* bytes */
	uint64_t record_rate;               /* a second, that the guest causes */
	uint64_t lease_ms;                  /* wall time with no word from an owner */
};

enum grant_kind {
	GRANT_MOUNT,
	GRANT_ALLOW,
	GRANT_SECRET,
	GRANT_PUBLISH,
};

#define GRANT_KINDS (GRANT_PUBLISH + 1)

struct grant {
	enum grant_kind kind;
	/* These three are a mount's; other kinds leave them zero. */
	char *source; /* an absolute host path; the daemon resolves its links before admission */
	char *target; /* an absolute, normalised guest path */
	bool writable;
	uint64_t lifetime_ms;  /* as asked for; zero is unlimited */
	int64_t expires_at_ms; /* Unix time, set when the grant takes effect; zero is never */

	/* A grant set gives these two; they are zero outside one. */
	uint64_t key;    /* tells a live grant again; it is kept by a renewal or a rotation */
	uint64_t serial; /* rises through the set */

	/* Allow: its one spelling, such as "pypi" or "example.com:22". Secret: the variable. */
	char *name;
	/* Allow: one, or a preset's several. Secret: one, whose host.text is the secret's host. */
	struct destination *destinations;
	size_t destination_count;
	char *file; /* Secret: the absolute path of its value; NULL for the caller's environment */

	/* Publish, which is always TCP. */
	struct address address;
	uint16_t host_port; /* zero asks for a free one, which the driver then writes here */
	uint16_t port;      /* the guest's */
};

struct volume {
	char *name;
	char *target;
};

struct launch_policy {
	struct ceilings ceilings;
	struct grant *grants;
	size_t grant_count, grant_capacity;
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
/* The same for one flag: "workspace", "volume", a ceiling's or a grant's. */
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
/* Adds a copy. A secret replaces an earlier one with the same name and host. */
int launch_policy_add_grant(struct launch_policy *policy, const struct grant *grant,
			    struct error *err);
/* Refuses a secret whose host none of the launch's grants allows. */
int launch_policy_check_secret(const struct launch_policy *policy, const struct grant *secret,
			       struct error *err);
/* Refuses a guest path that a mount, a volume or the workspace already has. */
int launch_policy_check_target(const struct launch_policy *policy, const char *target,
			       struct error *err);
/* Accepts only a name that is safe as a file name. */
int launch_check_volume_name(const char *name, struct error *err);
