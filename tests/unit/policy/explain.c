#include "policy/explain.h"
#include "tests/unit/policy/fixture.h"

static char *resolve(const char *path)
{
	errno = ENOENT;
	return streq(path, "/gone") ? NULL : xstrdup(streq(path, "/srv/link") ? "/usr" : path);
}

TEST(every_part_gets_a_ruling)
{
	static const char *const expected[][3] = {
		{ "--memory 9G", "maximum", "\"memory\": \"9G\"" },
		{ "--cpus 2", "maximum" },
		{ "--disk 4G", "defaults" },
		{ "no timeout", "defaults" },
		{ "--disk-iops 20000", "defaults" },
		{ "--disk-bandwidth 1G/s", "defaults" },
		{ "--mount-bytes 64G", "defaults" },
		{ "--mount-files 1000000", "defaults" },
		{ "--net-bandwidth 1G/s", "defaults" },
		{ "--connections 2048", "defaults" },
		{ "--output-kept 8M", "defaults" },
		{ "--record-rate 5000", "defaults" },
		{ "no lease", "defaults" },
		{ "--workspace /home/ann/project", "paths.read_write" },
		{ "--mount /usr:/a", "system", "add \"/usr\"" },
		{ "--mount /gone:/b", "source", "create it" },
		{ "--mount /etc/ssl:/c", "paths.read_only" },
		{ "--volume v:/v", "volumes" },
	};
	autonode struct node_policy *node = node_with("{paths: {read_only: ['/etc/ssl']}}", &facts);
	autolaunch struct launch_policy launch =
		launch_of("{memory: '9G', cpus: 2, workspace: '.', volumes: ['v:/v'],"
			  "mounts: ['/srv/link:/a', '/gone:/b', '/etc/ssl:/c']}");
	autojson json_object *report = policy_explain(node, &launch, resolve);

	assert_false(json_get_bool(report, "allowed"));
	assert_int_equal(json_length(json_get(report, "items")), ARRAY_LEN(expected));
	for (size_t i = 0; i < ARRAY_LEN(expected); i++) {
		json_object *item = json_object_array_get_idx(json_get(report, "items"), i);

		assert_string_equal(json_get_string(item, "request", ""), expected[i][0]);
		assert_string_equal(json_get_string(item, "rule", ""), expected[i][1]);
		assert_string_not_equal(json_get_string(item, "reason", ""), "");
		assert_int_equal(json_get_bool(item, "allowed"), !expected[i][2]);
		assert_contains(json_get_string(item, "fix", "none"), expected[i][2] ?: "none");
	}
}

TEST(check_tells_the_two_files_apart)
{
	static const struct {
		const char *text, *outcome, *name;
		enum policy_file_kind kind;
	} rows[] = {
		{ "{version: 1}", "launch" },
		{ "{memory: '1G'}", "launch" },
		{ "{maximum: {}}", "node" },
		{ "{}", "node", "/etc/sandboxd/node-policy.json" },
		{ "{}", "node", "a.json", POLICY_FILE_NODE },
		{ "{$schema: './node-policy.schema.json'}", "node" },
		{ "{maximun: {}}", "not a valid node policy: line 1: unknown key \"maximun\"" },
		{ "{paths: {}}", "not a valid launch policy: line 1: unknown key \"paths\"", NULL,
		  POLICY_FILE_LAUNCH },
		{ "{", "line 1: expected a key or }, but the file ends" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct policy_check_request request = { rows[i].name, rows[i].text,
							strlen(rows[i].text), rows[i].kind,
							&facts };
		autojson json_object *report = NULL;
		struct error err;
		int result = policy_check(&request, &report, &err);

		assert_string_equal(result < 0 ? err.message : json_get_string(report, "kind", ""),
				    rows[i].outcome);
		assert_int_equal(json_get(report, "policy") != NULL, result == 0);
	}
}

TEST(check_notes_rules_that_match_nothing)
{
	static const char text[] =
		"{paths: {denied: ['/gone'], read_only: ['/srv/link', '/data']}}";
	struct policy_check_request request = {
		.bytes = text, .length = strlen(text), .facts = &facts, .resolve = resolve
	};
	autojson json_object *report = NULL;
	struct error err;

	assert_int_equal(policy_check(&request, &report, &err), 0);
	assert_json(json_object_get(json_get(report, "notes")),
		    "['/gone cannot be found; check its spelling',"
		    "'/srv/link allows nothing, as it has a link in it; write /usr']");
}

TEST(check_holds_a_launch_against_the_node)
{
	static const char text[] = "{mounts: ['~/.ssh:/keys']}";
	autonode struct node_policy *node = node_with(NULL, &facts);
	struct policy_check_request request = {
		.bytes = text, .length = strlen(text), .paths = paths, .node = node
	};
	autojson json_object *report = NULL;
	struct error err;

	assert_int_equal(policy_check(&request, &report, &err), 0);
	assert_contains(json_text(report), "\"allowed\":false,\"rule\":\"credentials\"");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_part_gets_a_ruling),
		cmocka_unit_test(check_tells_the_two_files_apart),
		cmocka_unit_test(check_notes_rules_that_match_nothing),
		cmocka_unit_test(check_holds_a_launch_against_the_node),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
