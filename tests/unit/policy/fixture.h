/* An imaginary host, and short ways to load policies for it. */
#pragma once

#include "common/strv.h"
#include "policy/node.h"
#include "tests/unit/unit.h"

#define NODE_FILE "/home/ann/.config/sandboxd/node-policy.json"

static const struct path_context paths = { "/home/ann/project", "/home/ann" };

static char *const own_paths[] = {
	(char *)"/home/ann/.config/sandboxd",
	(char *)"/tmp/checkout/state",
	(char *)"/etc/sandboxd",
	NULL,
};

static const struct node_facts facts = { NODE_FILE, "/home/ann", "/tmp", own_paths, 8 * GIB, 4 };

static inline struct node_policy *node_with(const char *text, const struct node_facts *host)
{
	struct node_policy *node = NULL;
	struct error err;

	if (node_policy_from_text(text, text ? strlen(text) : 0, host, &node, &err) < 0)
		fail_msg("%s", err.message);
	return node;
}

static inline struct launch_policy launch_of(const char *text)
{
	struct launch_policy launch = { 0 };
	struct error err;

	if (launch_policy_from_text(text, strlen(text), &paths, &launch, &err) < 0)
		fail_msg("%s: %s", text, err.message);
	return launch;
}

/* One bad input, and part of what must be said about it. */
struct refusal {
	const char *input, *message, *hint;
};

static inline void assert_refusal(const struct refusal *row, int result, const struct error *err)
{
	if (result >= 0)
		fail_msg("accepted: %s", row->input);
	assert_int_equal(result, -err->code);
	assert_contains(err->message, row->message);
	if (row->hint)
		assert_contains(err->hint, row->hint);
}

/* Compares with compact JSON that has ' for each ", and frees the value. */
static inline void assert_json(json_object *value, const char *expected)
{
	autofree char *text = xstrdup(json_text(value));

	for (char *c = text; (c = strchr(c, '"'));)
		*c = '\'';
	json_object_put(value);
	assert_string_equal(text, expected);
}
