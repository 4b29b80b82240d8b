/* The inside of a node policy, and its rulings. Only policy/ includes this. */
#pragma once

#include "policy/ceiling.h"
#include "policy/core.h"
#include "policy/node.h"

struct rule_list {
	struct core_rule *rules;
	size_t count;
};

/* Every path in it is normal. */
struct node_policy {
	struct ceilings defaults, engine_defaults, maximum;
	struct capacity capacity;
	struct node_start start;
	struct node_checkpoints checkpoints;
	uint64_t max_lifetime_ms;

	struct rule_list roots;  /* "read_write" and "read_only": the innermost decides */
	struct rule_list denied; /* hold whatever the roots say */
	struct rule_list linked; /* the same, for where denied and read-only paths lead */
	struct rule_list own;    /* sandboxd's own paths */
	bool shipped_root;       /* "read_write" was left out, so it is ["/"] */

	struct node_network network;
	struct engine_terms engines;
	struct node_images images;

	char *file;
	char *home, *temporary; /* may be NULL */
};

int node_policy_from_json(json_object *object, const struct node_facts *facts,
			  struct node_policy **out, struct error *err);

/* What the shipped rules have against a path. */
struct protection {
	const char *rule; /* NULL if they have nothing against it */
	const char *what; /* such as "a system folder" */
	/* The protected place is this many leading bytes of the path; 0 if nothing can open it. */
	size_t length;
};

struct protection protect_find(const struct node_policy *node, const char *path);

/* Whether the path is one that engines mount by default, at this level. */
bool engine_place_holds(const char *path, enum core_level level);

/* The answer to one request. `why` has a message either way, and a fix after a refusal. */
struct ruling {
	const char *rule;
	struct error why;
};

/* These return 0 if they allow. An amount or timeout of zero is unlimited. */
int admit_ceiling(const struct node_policy *node, const struct ceiling *ceiling, uint64_t amount,
		  struct ruling *ruling);
int admit_path(const struct node_policy *node, const char *path, enum core_level level,
	       struct ruling *ruling);
int admit_workspace(const struct node_policy *node, const char *path, struct ruling *ruling);
int admit_network(const struct node_policy *node, const struct grant *grant, struct ruling *ruling);
int admit_grant(const struct node_policy *node, const struct grant *grant, uint64_t timeout_ms,
		struct ruling *ruling);
/* Turns the proved answer to a request, against which no ruling went, into 0 or -EPERM. */
int admit_confirm(bool permitted, struct error *err);
/* Gives the reason for allowing, and returns 0. */
PRINTF(2) int admit_allow(struct ruling *ruling, const char *format, ...);
