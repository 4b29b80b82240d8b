/*
 * The logic of `policy explain` and `policy check`. It gives the rulings that admission would, for
 * every part of a launch. A NULL resolver takes each host path as already resolved.
 */
#pragma once

#include "policy/node.h"

/*
 * {"allowed", "items": [{"kind", "request", "allowed", "rule", "reason", "fix"?}]}, where the kind
 * is "ceiling", "workspace", "volume" or a kind of grant, and the request is the flag that asks for
 * it.
 */
json_object *policy_explain(const struct node_policy *node, const struct launch_policy *launch,
			    path_resolver *resolve);

enum policy_file_kind {
	POLICY_FILE_UNKNOWN, /* tell from its name, its "$schema" or its keys */
	POLICY_FILE_LAUNCH,
	POLICY_FILE_NODE,
};

struct policy_check_request {
	const char *name; /* of the file; may be NULL */
	const char *bytes;
	size_t length;
	enum policy_file_kind kind;
	const struct node_facts *facts; /* for a node policy */
	struct path_context paths;      /* for a launch policy, as is the next */
	const struct node_policy *node; /* NULL checks its form alone */
	path_resolver *resolve;
};

/*
 * {"kind": "launch"|"node", "policy": as it was understood}. A node policy adds "notes" on rules
 * that match nothing; a launch policy that is held against a node's adds the members of
 * policy_explain. Only a file that does not load is an error.
 */
int policy_check(const struct policy_check_request *request, json_object **out, struct error *err);
