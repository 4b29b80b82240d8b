#include "policy/grant.h"
#include "tests/unit/policy/fixture.h"

TEST(every_key_is_read)
{
	autolaunch struct launch_policy launch = launch_of(
		"{'$schema': 'x', version: 1, memory: '0.5G', cpus: 0.1, disk: '1000001B',"
		"timeout: '1h30m', workspace: './', volumes: ['a:/a/', {name: 'b', target: '/b'}],"
		"mounts: ['~/in//./x/:/in', '../up:/x/../out:RW', '/t/10:00:/t:ro',"
		"{source: 'd', target: '/d', access: 'rw', for: '10m'}]}");

	assert_json(launch_policy_to_json(&launch),
		    "{'version':1,'memory':'512M','cpus':0.1,'disk':'1000001B','timeout':'90m',"
		    "'workspace':'/home/ann/project','mounts':["
		    "{'source':'/home/ann/in/x','target':'/in','access':'ro'},"
		    "{'source':'/home/ann/project/../up','target':'/out','access':'rw'},"
		    "{'source':'/t/10:00','target':'/t','access':'ro'},"
		    "{'source':'/home/ann/project/d','target':'/d','access':'rw','for':'10m'}],"
		    "'volumes':[{'name':'a','target':'/a'},{'name':'b','target':'/b'}]}");
}

TEST(flags_add_to_a_file)
{
	static const char *const flags[][2] = {
		{ "memory", "256m" }, { "cpus", "500m" },   { "workspace", "/w" },
		{ "mount", "/b:/b" }, { "volume", "v:/v" },
	};
	autolaunch struct launch_policy launch = launch_of(
		"{memory: '1G', disk: '1G', timeout: null, workspace: '.', mounts: ['/a:/a']}");
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(flags); i++)
		assert_int_equal(
			launch_policy_from_flag(flags[i][0], flags[i][1], &paths, &launch, &err),
			0);
	assert_json(
		launch_policy_to_json(&launch),
		"{'version':1,'memory':'256M','cpus':0.5,'disk':'1G','workspace':'/w','mounts':["
		"{'source':'/a','target':'/a','access':'ro'},"
		"{'source':'/b','target':'/b','access':'ro'}],"
		"'volumes':[{'name':'v','target':'/v'}]}");
}

TEST(bad_policies_change_nothing)
{
	static const struct refusal rows[] = {
		{ "{\n\nmemroy: '1G'}", "line 3: unknown key \"memroy\"", "\"memory\"" },
		{ "{\nMEMORY: null}", "line 2: unknown key", "\"memory\"" },
		{ "{network: []}", "unknown key", "mounts, allow" },
		{ "{\nmemory: 512}", "line 2: memory: 512 has no unit", "\"512M\"" },
		{ "{timeout: '60'}", "no unit", "\"60s\"" },
		{ "{disk: '1,5G'}", "not a size", "comma" },
		{ "{memory: '0M'}", "no limit", "leave it out" },
		{ "{cpus: 0}", "no limit" },
		{ "{timeout: 0}", "no limit" },
		{ "{cpus: -1}", "not a number of CPUs" },
		{ "{cpus: true}", "not a number of CPUs" },
		{ "{cpus: 1000001}", "limit" },
		{ "{version: 2, later: 1}", "version: 2 is newer", "later release" },
		{ "{version: true}", "not a format version" },
		{ "{version: '2'}", "is newer" },
		{ "{version: 'one'}", "not a format version" },
		{ "{workspace: ''}", "empty" },
		{ "{workspace: '$HOME/x'}", "variables" },
		{ "{workspace: '~bob/x'}", "~NAME" },
		{ "{workspace: 'C:/x'}", "Windows" },
		{ "{mounts: '/a:/b'}", "expected a list", "[\"/a:/b\"]" },
		{ "{mounts: [\n'/a:/a',\n'/b']}", "line 3: the mount", "SRC:DST" },
		{ "{mounts: [\nnull]}", "line 2: null is not a mount" },
		{ "{mounts: ['/a:b']}", "no target" },
		{ "{mounts: ['/a:/b:/c']}", "cannot tell" },
		{ "{mounts: ['/a:/b:z']}", "\"z\" is not a kind of access" },
		{ "{mounts: ['/a:/b/..']}", "whole image" },
		{ "{mounts: ['/a:/b/../proc/1']}", "guest's kernel" },
		{ "{mounts: ['/a://sys']}", "guest's kernel" },
		{ "{mounts: ['/a:/b\\n']}", "control character" },
		{ "{mounts: [\n{source: '/a'}]}", "line 2: \"target\" is missing" },
		{ "{mounts: [{source: '/a', target: '/b',\naccess: 'yes'}]}", "line 2: access",
		  "rw" },
		{ "{mounts: [{source: '/a', target: '/b', readonly: true}]}", "unknown", "access" },
		{ "{mounts: [{source: '/a', target: '/b', for: '0s'}]}", "no limit" },
		{ "{mounts: [{source: '/a', target: '/b', expires_at_ms: 0}]}", "after 1970" },
		{ "{mounts: ['/a:/x',\n'/b:/x/']}",
		  "line 2: /x is already the target of the mount /a" },
		{ "{mounts: ['/a:/workspace'], workspace: '.'}", "of the workspace" },
		{ "{mounts: ['/a:/x'], volumes: ['v:/x']}", "already the target" },
		{ "{volumes: ['v:/x', 'v:/y']}", "already at /x" },
		{ "{volumes: ['..:/x']}", "not a volume name" },
		{ "{volumes: ['a/b:/x']}", "not a volume name", "use a mount" },
		{ "{volumes: [':/x']}", "not a volume name" },
		{ "{volumes: ['v:/x:ro']}", "not a volume" },
		{ "{volumes: [7]}", "expected a volume" },
		{ "{volumes: ['a:/a', 'b:/b', 'c:/c', 'd:/d', 'e:/e']}", "at most 4" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autolaunch struct launch_policy launch = launch_of("{disk: '2G'}");
		const char *text = rows[i].input;
		struct error err;

		assert_refusal(&rows[i],
			       launch_policy_from_text(text, strlen(text), &paths, &launch, &err),
			       &err);
		assert_json(launch_policy_to_json(&launch), "{'version':1,'disk':'2G'}");
	}
}

TEST(the_api_has_no_lines_and_no_folder)
{
	static const struct refusal rows[] = {
		{ "{\"workspace\": \".\"}", "relative", "whole path" },
		{ "{\"workspace\": \"~/x\"}", "no home folder" },
		{ "{\"mounts\": [\"/a:/b\\u0000:rw\"]}", "not a mount" },
		{ "{\"memory\": \"1G\\u0000\"}", "not a size" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autolaunch struct launch_policy launch = { 0 };
		autojson json_object *object = NULL;
		struct error err;

		assert_int_equal(json_parse(rows[i].input, strlen(rows[i].input), &object, &err),
				 0);
		assert_refusal(&rows[i], launch_policy_from_json(object, NULL, &launch, &err),
			       &err);
		assert_null(strstr(err.message, "line"));
	}
}

TEST(limits)
{
	autolaunch struct launch_policy launch = { 0 };
	autofree char *long_name = xasprintf("/%0256d", 0);
	autofree char *long_path = xasprintf("/%04095d", 0);
	struct error err;

	for (int i = 0; i <= LAUNCH_MAX_MOUNTS; i++) {
		autofree char *mount = xasprintf("/a:/%d", i);

		assert_int_equal(launch_policy_from_flag("mount", mount, NULL, &launch, &err),
				 i < LAUNCH_MAX_MOUNTS ? 0 : -E2BIG);
	}
	assert_int_equal(launch_policy_from_flag("workspace", long_name, NULL, &launch, &err),
			 -ENAMETOOLONG);
	assert_contains(err.message, "255");
	assert_int_equal(launch_policy_from_flag("workspace", long_path, NULL, &launch, &err),
			 -ENAMETOOLONG);
	assert_contains(err.message, "4095");
}

TEST(a_workspace_cannot_take_a_mounts_target)
{
	autolaunch struct launch_policy launch = launch_of("{mounts: ['/a:/workspace']}");
	struct error err;

	assert_int_equal(launch_policy_from_flag("workspace", "/w", NULL, &launch, &err), -EINVAL);
	assert_null(launch.workspace);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_key_is_read),
		cmocka_unit_test(flags_add_to_a_file),
		cmocka_unit_test(bad_policies_change_nothing),
		cmocka_unit_test(the_api_has_no_lines_and_no_folder),
		cmocka_unit_test(limits),
		cmocka_unit_test(a_workspace_cannot_take_a_mounts_target),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
