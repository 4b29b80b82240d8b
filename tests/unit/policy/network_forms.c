/* How network grants, paths and the node's "network" are read and written. */
#include "policy/explain.h"
#include "policy/url_path.h"
#include "tests/unit/policy/network.h"

TEST(each_grant_has_one_spelling)
{
	static const char *const rows[][3] = {
		{ "allow", " EXAMPLE.com. ", "example.com" },
		{ "allow", "example.com:443,80/TCP", "example.com" },
		{ "allow", "db:80,443", "db:80,443" },
		{ "allow", "*.Example.com:9,1-5,6", "*.example.com:1-6,9" },
		{ "allow", "example.com:*/udp", "example.com:1-65535/udp" },
		{ "allow", "10.0.0.0/8:53/udp", "10.0.0.0/8:53/udp" },
		{ "allow", "[2001:DB8::0]/32:22", "[2001:db8::/32]:22" },
		{ "allow", "[2001:db8::1]", "2001:db8::1" },
		{ "allow", "[::ffff:10.0.0.1]:22", "10.0.0.1:22" },
		{ "allow", "PIP", "pypi" },
		{ "allow", "HTTPS://Example.com/", "example.com:443" },
		{ "allow", "http://example.com:8080/a//b/../c", "http://example.com:8080/a/c" },
		{ "allow", "post, get https://example.com:443/v1/*",
		  "GET,POST https://example.com/v1/*" },
		{ "allow", "GET wss://[::2]", "GET https://[::2]/*" },
		{ "allow", "* https://example.com/", "* https://example.com/" },
		{ "secret", "KEY@API.example.com.", "KEY@api.example.com" },
		{ "secret", "KEY=@~/a@b@https://example.com",
		  "KEY=@/home/ann/a@b@example.com:443" },
		{ "publish", "0:80", "80" },
		{ "publish", "localhost:8080:80/tcp", "8080:80" },
		{ "publish", "[::1]::80", "[::1]:0:80" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autogrant struct grant grant = grant_from(rows[i][0], rows[i][1]), back = { 0 };
		autogrant struct grant normal = grant_from(rows[i][0], rows[i][2]);
		autojson json_object *object = grant_to_json(&grant);
		autofree char *flags = grant_to_flags(&grant);
		struct error err;

		assert_contains(flags, rows[i][2]);
		assert_true(grant_equal(&grant, &normal));
		assert_int_equal(grant_from_json(object, NULL, &back, &err), 0);
		assert_true(grant_equal(&grant, &back));
	}
}

static void assert_bad_flags(const char *flag, const struct refusal *rows)
{
	for (; rows->input; rows++) {
		struct grant grant;
		struct error err;

		assert_refusal(rows, grant_from_flag(flag, rows->input, &paths, &grant, &err),
			       &err);
		assert_true(!strstr(err.message, "hunter2") && !strstr(err.hint, "hunter2"));
	}
}

TEST(bad_flags)
{
	static const struct refusal hosts[] = {
		{ "", "not a host" }, { "0x7f.1", "not a host" }, { "2130706433:80", "not a host" },
		{ "0177.0.0.1", "not a host" }, { "127.1", "not a host" }, { "1.2.3.4.", "not a host" },
		{ "a..test", "not a host" }, { "-a.test", "not a host" }, { "[a.test]", "not a host" },
		{ "*a.test", "not a host", "first label" }, { ".a.test", "not a host", "*.a.test" },
		{ "b\xc3\xbc.test", "not a host", "xn--" }, { "pipy", "no preset", "pypi" },
		{ "a.test:0", "not a port" }, { "a.test:65536", "not a port" }, { "a.test:", "not a port" },
		{ "a.test:9-1", "backwards" }, { "a.test/udp", "needs a port" },
		{ "10.0.0.1/8", "could mean", "10.0.0.0/8" }, { "10.0.0.0/33", "not an address" },
		{ "fe80::1%eth0", "not an address" }, { "a.test/v1", "no scheme" },
		{ "ssh://a.test", "not an HTTP scheme" }, { "https://a.test/?k=hunter2", "query" },
		{ "https://u:hunter2@a.test", "password" }, { "https://a.test/a*b", "inside a segment" },
		{ "G3T https://a.test", "not an HTTP method" }, { "https://a.test:1,3/x", "one port" },
		{ NULL },
	}, secrets[] = {
		{ "hunter2", "needs the host" }, { "K=hunter2@a.test", "value cannot" },
		{ "sk-hunter2@a.test", "environment variable" }, { "K@*.a.test", "one name" },
		{ "K@https://a.test/v1", "one name" }, { NULL },
	}, ports[] = {
		{ "0", "not a port" }, { "53/udp", "only TCP" }, { "a.test:1:2", "not an address" },
		{ "127.0.0.1:80", "not a port", "HOSTPORT" }, { "[:1:2", "not an address" }, { NULL },
	};

	assert_bad_flags("allow", hosts);
	assert_bad_flags("secret", secrets);
	assert_bad_flags("publish", ports);
}

TEST(files)
{
	static const struct refusal rows[] = {
		{ "{allow: [{to: 'https://a.test', methods: []}]}", "one method or more" },
		{ "{allow: [{to: 'https://a.test', methods: ['']}]}", "blank" },
		{ "{allow: [{to: 'a.test', methods: ['GET']}]}", "only a URL" },
		{ "{mounts: [{kind: 'allow', source: '/a', target: '/a'}]}", "expected a mount" },
		{ "{secrets: [{name: 'K', host: 'a.test', value: 'x'}]}", "unknown key" },
		{ "{publish: ['1:2',\n'1:3']}", "line 2: the host's port 1" },
	};
	autolaunch struct launch_policy launch =
		launch_of("{publish: [80], secrets: ['K@a.test', 'K=@k@a.test'],"
			  "allow: ['npm', {to: 'https://a.test/*', methods: ['get'], for: '1m'}]}");
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_refusal(&rows[i],
			       launch_policy_from_text(rows[i].input, strlen(rows[i].input), &paths,
						       &launch, &err),
			       &err);
	assert_json(launch_policy_to_json(&launch),
		    "{'version':1,'allow':['npm',{'to':'GET https://a.test/*','for':'1m'}],"
		    "'secrets':[{'name':'K','host':'a.test','file':'/home/ann/project/k'}],"
		    "'publish':[{'address':'127.0.0.1','port':80}]}");
}

TEST(paths_are_normalised_or_refused)
{
	static const char *const rows[][2] = {
		{ "/", "/" },
		{ "//a///b/", "/a/b/" },
		{ "/a/./b/../c", "/a/c" },
		{ "/a/b/..", "/a/" },
		{ "/v1/%2e%2E/admin", "/admin" },
		{ "/%61%3f\xc3\xa9", "/a%3F%C3%A9" },
		{ "/a;v=1/...", "/a;v=1/..." },
		{ "" },
		{ "a" },
		{ "/.." },
		{ "/a%2fb" },
		{ "/a%00" },
		{ "/a\\b" },
		{ "/a%5Cb" },
		{ "/a/..;/b" },
		{ "/a/%2e.%3b/b" },
		{ "/a/%252e%252e" },
		{ "/a%25%32%66" },
		{ "/a%" },
		{ "/a%4" },
		{ "/a b" },
		{ "/a?b" },
		{ "/%c0%ae" },
	};
	autofree char *longest = xasprintf("/%0*d", URL_PATH_MAX, 0), *unused = NULL;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autofree char *normal = NULL;

		url_path_normalise(rows[i][0], strlen(rows[i][0]), &normal, &err);
		assert_string_equal(normal ?: "refused", rows[i][1] ?: "refused");
	}
	assert_int_equal(url_path_normalise(longest, URL_PATH_MAX + 1, &unused, &err),
			 -ENAMETOOLONG);
}

TEST(a_proxys_password_reaches_the_shim_alone)
{
	autonode struct node_policy *node =
		node_with("{network: {proxy: {url: 'http://u:hunter2%40@Proxy.test:3128',"
			  "bypass: ['.corp.test', '10.0.0.0/8']}, ca_files: ['/etc/ca.pem']}}",
			  &facts);
	autojson json_object *shown = node_policy_to_json(node);
	autojson json_object *sent = node_network_to_json(node_policy_network(node));
	CLEANUP(node_network_free) struct node_network network = { 0 };
	struct error err;

	assert_contains(json_text(shown), "\"http://proxy.test:3128\"");
	assert_int_equal(node_network_from_json(sent, &network, &err), 0);
	assert_string_equal(network.proxy.credentials, "u:hunter2@");
	assert_string_equal(network.ca_files[0], "/etc/ca.pem");
	assert_true(node_network_bypasses_proxy(&network, "git.corp.test"));
	assert_true(node_network_bypasses_proxy(&network, "10.1.2.3"));
	assert_false(node_network_bypasses_proxy(&network, "notcorp.test"));
}

TEST(bad_network_sections)
{
	static const struct refusal rows[] = {
		{ "proxy: 'socks5://u:hunter2@p.test'", "HTTP proxy" },
		{ "proxy: ['http://u:hunter2@p.test']", "HTTP proxy" },
		{ "proxy: {url: ['http://u:hunter2@p.test']}", "url" },
		{ "proxy: 'http://u:hunter2'", "HTTP proxy" },
		{ "proxy: http://u:hunter2@p.test", "not shown" },
		{ "proxy 'http://u:hunter2@p.test'", "not shown" },
		{ "proxy: {url: 'http://u:hunter2@p.test', credentials_file: '/c'}",
		  "credentials too" },
		{ "private: ['0.0.0.0/0']", "not within a private" },
		{ "private: ['127.0.0.0/8']", "not within a private" },
		{ "publish: ['a.test']", "not an address" },
		{ "denied: ['a.test:22']", "line 1", "no port" },
		{ "allowed: null", "null could mean" },
		{ "ca_files: ['ca.pem']", "ca.pem" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autofree char *text = xasprintf("{network: {%s}}", rows[i].input);
		struct node_policy *node;
		struct error err;

		assert_refusal(&rows[i],
			       node_policy_from_text(text, strlen(text), &facts, &node, &err),
			       &err);
		assert_true(!strstr(err.message, "hunter2") && !strstr(err.hint, "hunter2"));
	}
}

TEST(admission_and_its_explanation_agree)
{
	/* The node's "network", the launch, and part of the refusal. */
	static const char *const rows[][3] = {
		{ "", "allow: ['*', 'apt', '0.0.0.0/0', '::/0', '10.0.0.1'], publish: [80]" },
		{ "", "allow: ['127.0.0.1']", "loopback" },
		{ "", "allow: ['localhost:80']", "loopback" },
		{ "", "publish: ['0.0.0.0:80:80']", "publishing on 0.0.0.0" },
		{ "", "allow: ['b.test'], secrets: ['K@a.test']",
		  "K is for a.test, which no grant" },
		{ "", "allow: ['*.test'], secrets: ['K@a.test', 'K@b.test']" },
		{ "allowed: ['127.0.0.1']", "allow: ['127.0.0.1']" },
		{ "allowed: []", "allow: ['a.test']", "does not allow a.test" },
		{ "allowed: ['*.a.test', 'pip']", "allow: ['*.b.a.test', 'pypi']" },
		{ "allowed: ['*.a.test']", "allow: ['*.test']", "does not allow *.test" },
		{ "allowed: ['github.com']", "allow: ['github']", "does not allow api.github.com" },
		{ "denied: ['x.a.test']", "allow: ['*.a.test']", "denies x.a.test" },
		{ "denied: ['10.0.0.0/8']", "allow: ['10.1.1.1']", "denies 10.0.0.0/8" },
		{ "proxy: {url: 'http://p.test', credentials_file: '/srv/p/c'}",
		  "mounts: ['/srv/p:/p']", "/srv/p/c" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autofree char *section = xasprintf("{network: {%s}}", rows[i][0]);
		autofree char *asked = xasprintf("{%s}", rows[i][1]);
		autonode struct node_policy *node = node_with(section, &facts);
		autolaunch struct launch_policy launch = launch_of(asked);
		autojson json_object *report = policy_explain(node, &launch, NULL);
		struct error err = { 0 };

		assert_int_equal(policy_admit(node, &launch, &err) == 0, !rows[i][2]);
		assert_int_equal(json_get_bool(report, "allowed"), !rows[i][2]);
		assert_contains(err.message, rows[i][2] ?: "");
		assert_contains(json_text(report), rows[i][2] ?: "");
	}
}

TEST(a_rule_beside_a_plain_grant_is_pointed_out)
{
	autonode struct node_policy *node = node_with(NULL, &facts);
	autolaunch struct launch_policy launch =
		launch_of("{allow: ['GET https://a.test/x', '*.test']}");
	autojson json_object *report = policy_explain(node, &launch, NULL);

	assert_contains(json_text(report), "restricts nothing, as *.test allows");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_grant_has_one_spelling),
		cmocka_unit_test(bad_flags),
		cmocka_unit_test(files),
		cmocka_unit_test(paths_are_normalised_or_refused),
		cmocka_unit_test(a_proxys_password_reaches_the_shim_alone),
		cmocka_unit_test(bad_network_sections),
		cmocka_unit_test(admission_and_its_explanation_agree),
		cmocka_unit_test(a_rule_beside_a_plain_grant_is_pointed_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
