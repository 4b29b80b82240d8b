/* Seeded random policies, held against statements that share no code with what they check. */
#include "policy/config.h"
#include "policy/decide.h"
#include "policy/explain.h"
#include "tests/unit/policy/fixture.h"

#define ROUNDS 4000
#define PICK(array) ((array)[below(ARRAY_LEN(array))])

static unsigned short seed[3] = { 1, 2, 3 };

static size_t below(size_t bound)
{
	return nrand48(seed) % bound;
}

/* Few names, so that paths often hold one another, or nearly do. */
static void add_path(struct buf *text)
{
	static const char *const tops[] = { "/srv", "/srv", "/srv",     "/srv2",
					    "/tmp", "/etc", "/home/ann" };
	static const char *const names[] = { "/a", "/ab", "/.ssh", "/checkout", "/checkout/state" };

	buf_add_text(text, PICK(tops));
	for (size_t depth = below(3); depth > 0; depth--)
		buf_add_text(text, PICK(names));
}

/* NULL if the lists that were drawn contradict each other. */
static struct node_policy *random_node(void)
{
	static const char *const lists[] = { "denied: [", "read_only: [", "read_write: ['/'," };
	autobuf struct buf text = { 0 };
	struct node_policy *node = NULL;
	struct error err;

	buf_printf(&text, "{maximum: {memory: '%zuM', cpus: %zu}, %s paths: {", 1 + below(4096),
		   1 + below(4), below(4) ? "" : "max_grant_lifetime: '1s',");
	for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
		buf_add_text(&text, i == 2 && below(2) ? "read_write: [" : lists[i]);
		for (size_t count = below(3); count > 0; count--) {
			buf_add_text(&text, "'");
			add_path(&text);
			buf_add_text(&text, "',");
		}
		buf_add_text(&text, "],");
	}
	buf_add_text(&text, "}}");
	node_policy_from_text(text.data, text.length, &facts, &node, &err);
	return node;
}

static char *random_launch(void)
{
	struct buf text = { 0 };

	buf_printf(&text, "{memory: '%zuB', cpus: %zu.%03zu, timeout: '%zums', mounts: [",
		   1 + below(GIB), below(2), 1 + below(999), 1 + below(3000));
	for (size_t count = 1 + below(2); count > 0; count--) {
		buf_add_text(&text, "{source: '");
		add_path(&text);
		buf_printf(&text, "', target: '/%zu', access: '%s', for: '%zums'},", count,
			   below(2) ? "rw" : "ro", 1 + below(2000));
	}
	buf_add_text(&text, below(2) ? "]}" : "], volumes: ['v:/v']}");
	return buf_take_text(&text);
}

static bool holds(const char *outer, const char *inner)
{
	const char *rest = after_prefix(inner, outer);

	return streq(outer, "/") || (rest && (!*rest || *rest == '/'));
}

/* The length of the longest path in a list that holds `path`. */
static size_t innermost(json_object *lists, const char *list, const char *path)
{
	size_t longest = 0;

	JSON_FOREACH(item, json_get(lists, list))
		if (holds(config_string(item.value), path))
			longest = MAX(longest, strlen(config_string(item.value)));
	return longest;
}

static void assert_within(json_object *lists, const struct grant *grant)
{
	static const char *const protected[] = { "/etc", "/home/ann/.ssh" };
	const char *source = grant->source;
	size_t reading = innermost(lists, "read_only", source);
	size_t writing = innermost(lists, "read_write", source);

	assert_true(grant->writable ? writing > reading : writing + reading > 0);
	assert_int_equal(innermost(lists, "denied", source), 0);
	JSON_FOREACH(item, json_get(lists, "denied"))
		assert_false(holds(source, config_string(item.value)));
	JSON_FOREACH(item, json_get(lists, "read_only"))
		assert_false(grant->writable && holds(source, config_string(item.value)));
	STRV_FOREACH(own, own_paths)
		assert_false(holds(source, *own) || holds(*own, source));
	assert_false(holds(source, facts.home));
	for (size_t i = 0; i < ARRAY_LEN(protected); i++)
		if (holds(protected[i], source))
			assert_true(MAX(reading, writing) >= strlen(protected[i]));
}

TEST(an_admitted_launch_lies_within_the_node_policy)
{
	int admitted = 0;

	for (int round = 0; round < ROUNDS; round++) {
		autonode struct node_policy *node = random_node();
		autofree char *text = random_launch();
		autolaunch struct launch_policy launch = launch_of(text);
		struct error err;

		if (!node)
			continue;
		autojson json_object *rules = node_policy_to_json(node);
		autojson json_object *report = policy_explain(node, &launch, NULL);
		bool allowed = policy_admit(node, &launch, &err) == 0;

		assert_int_equal(json_get_bool(report, "allowed"), allowed);
		if (!allowed)
			continue;
		admitted++;

		autolaunch struct launch_policy most =
			launch_of(json_text(json_get(rules, "maximum")));
		assert_in_range(launch.ceilings.memory, 1, most.ceilings.memory);
		assert_in_range(launch.ceilings.millicpus, 10, most.ceilings.millicpus);
		for (size_t i = 0; i < launch.grant_count; i++) {
			assert_within(json_get(rules, "paths"), &launch.grants[i]);
			if (json_get(rules, "max_grant_lifetime"))
				assert_true(launch.grants[i].lifetime_ms <= 1000 ||
					    launch.ceilings.timeout_ms <= 1000);
		}
	}
	assert_in_range(admitted, ROUNDS / 20, ROUNDS / 2);
}

TEST(policies_round_trip)
{
	for (int round = 0; round < ROUNDS; round++) {
		autofree char *text = random_launch();
		autolaunch struct launch_policy launch = launch_of(text);
		autojson json_object *first = launch_policy_to_json(&launch);
		autolaunch struct launch_policy back = launch_of(json_text(first));

		assert_memory_equal(&launch.ceilings, &back.ceilings, sizeof back.ceilings);
		assert_int_equal(launch.volume_count, back.volume_count);
		assert_int_equal(launch.grant_count, back.grant_count);
		for (size_t i = 0; i < back.grant_count; i++)
			assert_true(grant_equal(&launch.grants[i], &back.grants[i]));

		autonode struct node_policy *node = random_node();
		if (!node)
			continue;
		autojson json_object *rules = node_policy_to_json(node);
		autonode struct node_policy *again = node_with(json_text(rules), &facts);
		autojson json_object *rules_again = node_policy_to_json(again);
		assert_string_equal(json_text(rules), json_text(rules_again));
	}
}

static const char *const targets[] = { "/a", "/ab", "/a/b", "/b" };

/* Two bits for each target: read, then write. */
static unsigned reach(const struct grant_set *set, int64_t now)
{
	unsigned bits = 0;

	for (size_t i = 0; i < 2 * ARRAY_LEN(targets); i++) {
		struct access access = { GRANT_MOUNT, targets[i / 2], i % 2 };

		bits |= (unsigned)policy_decide(set, &access, now).allowed << i;
	}
	return bits;
}

TEST(only_granting_widens)
{
	CLEANUP(grant_set_free) struct grant_set set = { 0 };

	for (int64_t now = 1; now < ROUNDS; now++) {
		size_t which = below(ARRAY_LEN(targets));
		struct grant grant = { GRANT_MOUNT, (char *)"/srv", (char *)targets[which],
				       below(2), below(20) };
		autogrant struct grant removed = { 0 };
		unsigned before = reach(&set, now);
		struct error err;

		assert_int_equal(before & ~reach(&set, now - 1), 0);
		if (below(2)) {
			grant_set_revoke(&set, &grant, &removed, &err);
			assert_int_equal(reach(&set, now), before & ~(3U << 2 * which));
		} else if (grant_set_add(&set, &grant, now, &err) == 0) {
			assert_int_equal(reach(&set, now), before | (grant.writable ? 3U : 1U)
									    << 2 * which);
		}
	}
}

TEST(a_damaged_file_loads_or_names_a_line)
{
	static const char bytes[] = "{}[]\"'\\,:/*#u0.~-\r\n\0\xff\xd8";

	for (int round = 0; round < 5 * ROUNDS; round++) {
		autofree char *text = random_launch();
		autolaunch struct launch_policy launch = { 0 };
		size_t length = strlen(text);
		struct error err;

		for (size_t count = 1 + below(3); count > 0; count--)
			text[below(length)] = PICK(bytes);
		if (launch_policy_from_text(text, below(4) ? length : below(length), &paths,
					    &launch, &err) < 0)
			assert_non_null(after_prefix(err.message, "line "));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_admitted_launch_lies_within_the_node_policy),
		cmocka_unit_test(policies_round_trip),
		cmocka_unit_test(only_granting_widens),
		cmocka_unit_test(a_damaged_file_loads_or_names_a_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
