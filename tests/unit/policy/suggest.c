#include "policy/suggest.h"
#include "policy/config.h"
#include "tests/unit/policy/fixture.h"

#define LAUNCH(policy) "{kind: 'launch', host: {policy: {" policy "}}}"
#define EXIT(figures) "{kind: 'exit', host: {" figures "}}"
#define MOUNT(event, target) "{kind: 'mount." event "', host: {target: '" target "', path: '/x'}}"
#define GRANT(kind, grant) "{kind: '" kind "', host: {grant: " grant "}}"
#define ROOMY LAUNCH("memory: '2G', cpus: 4, disk: '4G'")

static int run(const char *const *records, json_object **out, struct error *err)
{
	autosuggest struct suggestion *suggestion = suggest_new();

	for (; *records; records++) {
		autojson json_object *record = NULL;

		assert_int_equal(config_parse(*records, strlen(*records), &record, err), 0);
		if (suggest_feed(suggestion, record, err) < 0)
			return -err->code;
	}
	return suggest_finish(suggestion, out, err);
}

static void assert_suggests(const char *policy, const char *note, const char *const *records)
{
	autojson json_object *result = NULL;
	struct error err;

	assert_int_equal(run(records, &result, &err), 0);
	assert_json(json_object_get(json_get(result, "policy")), policy);
	assert_contains(json_text(json_get(result, "notes")), note);
}

#define RECORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

TEST(mounts_shrink_to_their_use)
{
	assert_suggests("{'version':1,'workspace':'/w','mounts':["
			"{'source':'/a','target':'/a','access':'ro'},"
			"{'source':'/b','target':'/b','access':'rw'}],"
			"'volumes':[{'name':'v','target':'/v'}]}",
			"/c was never used",
			RECORDS(LAUNCH("workspace: '/w', volumes: ['v:/v'],"
				       "mounts: ['/a:/a:rw', '/b:/b:rw', '/c:/c:rw']"),
				MOUNT("read", "/a"), MOUNT("write", "/b"), MOUNT("read", "/b"),
				MOUNT("read", "/unknown"), "{kind: 'exec'}"));
}

TEST(a_guest_cannot_earn_access_by_trying)
{
	assert_suggests("{'version':1,'mounts':[{'source':'/a','target':'/a','access':'ro'}]}",
			"/b had an access denied",
			RECORDS(LAUNCH("mounts: ['/a:/a', '/b:/b']"), MOUNT("write", "/a"),
				MOUNT("denied", "/b"),
				"{kind: 'mount.read', guest: {target: '/b'}}"));
}

TEST(later_grants_count_after_revocation)
{
	assert_suggests(
		"{'version':1,'mounts':[{'source':'/new','target':'/a','access':'ro','for':'1m'}]}",
		"several sources",
		RECORDS(LAUNCH("mounts: ['/old:/a:rw']"), MOUNT("write", "/a"),
			GRANT("revoke", "'/old:/a'"),
			GRANT("grant", "{source: '/new', target: '/a', access: 'rw', for: '1m',"
				       "expires_at_ms: 5}"),
			GRANT("revoke", "'/new:/a'"), MOUNT("read", "/a"),
			GRANT("grant", "'/unused:/a:rw'")));
}

TEST(ceilings_shrink_to_use_and_headroom)
{
	assert_suggests("{'version':1,'memory':'304M','cpus':0.5,'disk':'208M','timeout':'1m'}",
			"[]",
			RECORDS(ROOMY, EXIT("duration_ms: 20000, cpu_ms: 5000,"
					    "memory_peak: 209715200, disk_used: 104857600")));
	assert_suggests(
		"{'version':1,'memory':'128M','cpus':0.1,'disk':'64M','timeout':'10s'}", "[]",
		RECORDS(ROOMY, EXIT("duration_ms: 1, cpu_ms: 0, memory_peak: 1, disk_used: 0")));
	assert_suggests("{'version':1,'memory':'96M','cpus':1,'disk':'1G','timeout':'2s'}", "[]",
			RECORDS(LAUNCH("memory: '96M', cpus: 1, disk: '1G', timeout: '2s'"),
				EXIT("duration_ms: 1, cpu_ms: 9223372036854775807, memory_peak: 1,"
				     "disk_used: 9223372036854775807")));
}

TEST(only_what_every_run_reported_shrinks)
{
	assert_suggests("{'version':1,'memory':'768M','cpus':4,'disk':'4G'}", "disk is unchanged",
			RECORDS(ROOMY, EXIT("memory_peak: 536870912, disk_used: 1, cpu_ms: 1"),
				ROOMY, EXIT("memory_peak: 1, cpu_ms: 1")));
}

TEST(a_ceiling_that_was_raised_stays_raised)
{
	assert_suggests("{'version':1,'memory':'768M','cpus':1,'connections':9}", "",
			RECORDS(LAUNCH("memory: '256M', cpus: 1, connections: 5"),
				"{kind: 'update', host: {ceilings: {memory: '1G', cpus: 0.5,"
				"connections: 9, lease: '1s'}}}",
				EXIT("memory_peak: 536870912")));
}

TEST(bad_records)
{
	json_object *result = NULL;
	struct error err;

	assert_int_equal(run(RECORDS(EXIT("")), &result, &err), -ENOENT);
	assert_int_equal(run(RECORDS("{kind: 'launch'}"), &result, &err), -EINVAL);
	assert_int_equal(run(RECORDS(ROOMY, GRANT("grant", "7")), &result, &err), -EINVAL);
	assert_contains(err.message, "cannot use a grant record");
}

#define SEEN(kind, members) "{kind: '" kind "', host: {" members "}}"

TEST(network_grants_shrink_to_their_use)
{
	assert_suggests("{'version':1,'allow':['x.a.test:443','pypi.org:443','11.0.0.1:53/udp',"
			"'GET https://r.b.test/v1/*'],'secrets':[{'name':'K','host':'r.b.test'}],"
			"'publish':[{'address':'127.0.0.1','port':80}]}",
			"--allow npm was never used",
			RECORDS(LAUNCH("allow: ['*.a.test', 'pypi', 'npm', '11.0.0.0/8:1-99/udp',"
				       "'https://*.b.test/v1/*'], publish: [80, 81],"
				       "secrets: ['K@r.b.test', 'L@r.b.test']"),
				SEEN("flow", "protocol: 'tcp', name: 'x.a.test', port: 443"),
				SEEN("flow", "protocol: 'tcp', name: 'x.a.test', port: 443"),
				SEEN("flow", "protocol: 'tcp', name: 'pypi.org', port: 443"),
				SEEN("flow", "protocol: 'tcp', name: 'denied.test', port: 443"),
				SEEN("flow", "protocol: 'udp', address: '11.0.0.1', port: 53"),
				SEEN("flow", "protocol: 'tcp', name: 'r.b.test', port: 443"),
				SEEN("http", "name: 'r.b.test', port: 443, method: 'GET', path: "
					     "'/v1/a', secrets: ['K']"),
				SEEN("inbound", "port: 80")));
}

TEST(private_addresses_are_neither_gained_nor_lost)
{
	assert_suggests("{'version':1,'allow':['0.0.0.0/0','db.test:5432','10.0.0.5:5432']}",
			"may lead there",
			RECORDS(LAUNCH("allow: ['0.0.0.0/0', 'db.test:5432', '10.0.0.5:5432', "
				       "'10.0.0.6:22']"),
				SEEN("flow", "protocol: 'tcp', address: '10.0.0.1', port: 443"),
				SEEN("flow", "protocol: 'tcp', name: 'db.test', port: 5432")));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(network_grants_shrink_to_their_use),
		cmocka_unit_test(private_addresses_are_neither_gained_nor_lost),
		cmocka_unit_test(mounts_shrink_to_their_use),
		cmocka_unit_test(a_guest_cannot_earn_access_by_trying),
		cmocka_unit_test(later_grants_count_after_revocation),
		cmocka_unit_test(ceilings_shrink_to_use_and_headroom),
		cmocka_unit_test(only_what_every_run_reported_shrinks),
		cmocka_unit_test(a_ceiling_that_was_raised_stays_raised),
		cmocka_unit_test(bad_records),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
