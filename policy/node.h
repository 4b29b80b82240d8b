/* The operator's node policy: the most that any launch on this host may be given. */
#pragma once

#include <sys/types.h>

#include "policy/capacity.h"
#include "policy/launch.h"
#include "policy/node_checkpoints.h"
#include "policy/node_engines.h"
#include "policy/node_images.h"
#include "policy/node_network.h"
#include "policy/node_start.h"

struct node_policy;

/* What the caller knows of the host, since nothing here does I/O. Paths are resolved. */
struct node_facts {
	const char *file;       /* where the node policy is or would be, for messages */
	const char *home;       /* the daemon's user's home folder, or NULL */
	const char *temporary;  /* the temporary folder */
	char *const *own_paths; /* sandboxd's state, settings, socket and programs */
	uint64_t memory;        /* bytes */
	uint64_t cpus;
	uint64_t disk;        /* bytes of the filesystem that holds sandboxes; may be zero */
	uint64_t descriptors; /* that the kernel allows in all; may be zero */
};

/* Reads a node policy as a person saved it. NULL bytes give the policy that ships. */
int node_policy_from_text(const char *bytes, size_t length, const struct node_facts *facts,
			  struct node_policy **out, struct error *err);
void node_policy_free(struct node_policy **node);
json_object *node_policy_to_json(const struct node_policy *node);
/* It lasts as long as the node policy. */
const struct node_network *node_policy_network(const struct node_policy *node);
/* Of the image store, in bytes; zero is none. */
uint64_t node_policy_image_quota(const struct node_policy *node);

/* Adds the node's terms to those that a container asked for. */
void node_policy_narrow(const struct node_policy *node, struct engine_terms *terms);
/* Gives the node's default to each ceiling that was not asked for. */
void node_policy_fill_defaults(const struct node_policy *node, struct ceilings *ceilings);
/* The same for an engine's container, which gets no cumulative ceiling that the operator did not
 * set. */
void node_policy_fill_engine_defaults(const struct node_policy *node, struct ceilings *ceilings);
const struct capacity *node_policy_capacity(const struct node_policy *node);
const struct node_checkpoints *node_policy_checkpoints(const struct node_policy *node);
const struct node_start *node_policy_start(const struct node_policy *node);

/* Refuses, with -EPERM, the rule and the way to change it, a launch that asks for more. */
int policy_admit(const struct node_policy *node, const struct launch_policy *launch,
		 struct error *err);
/* The same for new ceilings, those that are not zero, on a sandbox that was launched so. */
int policy_admit_update(const struct node_policy *node, const struct launch_policy *launch,
			const struct ceilings *changes, struct error *err);
/* The same for a grant to a running sandbox. */
int policy_admit_grant(const struct node_policy *node, const struct grant *grant,
		       struct error *err);
/* The same for any other use of a resolved host path, such as applying a workspace's changes. */
int policy_admit_path(const struct node_policy *node, const char *path, bool writable,
		      struct error *err);
/* The same for what an engine mounts, which may also lie where engines keep containers' files. */
int policy_admit_engine_path(const struct node_policy *node, const char *path, bool writable,
			     struct error *err);
/* The same for what a guest boots from. `digest` is NULL for a root that is not hashed. */
int policy_admit_image(const struct node_policy *node, const char *digest, struct error *err);

#define NODE_VERSION 1
#define NODE_MAX_PATHS 1024 /* in each list */
#define autonode CLEANUP(node_policy_free)

extern const struct json_key node_keys[], node_ceiling_keys[], node_path_keys[];

/* The caller's realpath: returns a path to free, or NULL with errno set. */
typedef char *path_resolver(const char *path);

/*
 * Sources arrive with their links resolved, so a denied or read-only path that is spelled through a
 * link would miss them. This makes each such rule hold where it leads too. It opens nothing.
 */
void node_policy_resolve(struct node_policy *node, path_resolver *resolve);
