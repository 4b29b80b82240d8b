/* What a node may promise to all of its sandboxes together, and what one of them takes of that. */
#pragma once

#include "policy/ceiling.h"

struct node_facts;

enum resource {
	RESOURCE_MEMORY,
	RESOURCE_CPUS,
	RESOURCE_DISK,
	RESOURCE_DESCRIPTORS,
	RESOURCES
};

struct claim {
	uint64_t of[RESOURCES];
};

struct capacity {
	struct claim total;
	uint64_t wait_ms; /* for room, unless a launch says; zero refuses at once */
};

/* Indexed by enum resource, with "wait" after those. */
extern const struct json_key capacity_keys[];
extern const struct quantity *const capacity_quantities[RESOURCES];

/* `section` may be NULL. What it leaves out follows from the host, and fits the `maximum`. */
int capacity_from_json(json_object *section, const struct node_facts *facts,
		       const struct ceilings *maximum, struct capacity *capacity,
		       struct error *err);
json_object *capacity_to_json(const struct capacity *capacity);
/* A duration, which unlike a ceiling may be zero. */
int capacity_parse_wait(const char *text, uint64_t *wait_ms, struct error *err);

/* Of a running sandbox, whose defaults are filled in. */
struct claim capacity_claim(const struct launch_policy *launch);
/*
 * Whether a sandbox that has `held`, which is part of `used`, may have `wanted` instead. Keeping or
 * lowering a claim is always allowed. -EPERM if it could never fit, and -EAGAIN if it does not now.
 */
int capacity_check(const struct capacity *capacity, const struct claim *used,
		   const struct claim *held, const struct claim *wanted, struct error *err);
