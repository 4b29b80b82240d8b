/* Decisions on flows, requests, secrets, published ports and addresses. Nothing is dialled. */
#include "tests/unit/policy/network.h"

TEST(flows)
{
	static const struct {
		const char *host;
		uint16_t port;
		bool allowed;
		int protocol;
	} rows[] = {
		{ "example.com", 443, true },
		{ "EXAMPLE.com.", 80, true },
		{ "example.com", 22 },
		{ "evil-example.com", 443 },
		{ "example.com.evil.test", 443 },
		{ "a.example.com", 443 },
		{ "example.com", 443, false, IPPROTO_UDP },
		{ "a.b.w.test", 8005, true },
		{ "w.test", 8005 },
		{ "aw.test", 8005 },
		{ "*.w.test", 8005 },
		{ "a.w.test", 8010 },
		{ "11.0.0.9", 53, true, IPPROTO_UDP },
		{ "::ffff:11.0.0.9", 53, true, IPPROTO_UDP },
		{ "11.0.0.9", 53 },
		{ "11.0.1.9", 53, false, IPPROTO_UDP },
		{ "2600::1", 1, true },
		{ "11.0.0.9", 1 },
		{ "any.test", 2, true },
		{ "11.0.0.9", 2 },
		{ "0x7f.1", 2 },
		{ "pypi.org", 443, true },
		{ "", 2 },
		{ NULL, 2 },
	};
	autoset struct grant_set set = set_of("{allow: ['example.com', '*.w.test:8000-8009',"
					      "'11.0.0.0/24:53/udp', '[::/0]:1', '*:2', 'pip']}");

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct access *flow = FLOW(rows[i].host, rows[i].port);

		flow->protocol = rows[i].protocol;
		if (allows(&set, flow) != rows[i].allowed)
			fail_msg("row %zu", i);
	}
	assert_int_equal(revoke_flag(&set, "allow", "pypi.org:443"), -ENOENT);
	assert_int_equal(revoke_flag(&set, "allow", "pypi"), 0);
	assert_false(allows(&set, FLOW("files.pythonhosted.org", 443)));
}

TEST(requests)
{
	autoset struct grant_set set =
		set_of("{allow: ['GET,POST https://a.test/v1/*', 'https://a.test/u/*/name',"
		       "'http://a.test:443/clear', 'b.test', 'GET https://b.test/x', 'c.test']}");

	assert_true(allows(&set, REQUEST("POST", "a.test", "/v1/a/b")));
	assert_false(allows(&set, REQUEST("GE", "a.test", "/v1/a")));
	assert_false(allows(&set, REQUEST("GET,POST", "a.test", "/v1/a")));
	assert_false(allows(&set, REQUEST("GET", "a.test", "/v1")));
	assert_false(allows(&set, REQUEST("GET", "a.test", NULL)));
	assert_false(allows(&set, REQUEST("GET", "a.test", "/clear")));
	assert_true(allows(&set, REQUEST("PUT", "a.test", "/u/7/name")));
	assert_false(allows(&set, REQUEST("PUT", "a.test", "/u/7/8/name")));
	assert_true(allows(&set, REQUEST("DELETE", "b.test", NULL)));
	assert_false(allows(&set, FLOW("a.test", 80)));
	assert_true(policy_decide(&set, FLOW("a.test", 443), 0).brokered);
	assert_true(policy_decide(&set, FLOW("b.test", 443), 0).brokered);
	assert_false(policy_decide(&set, FLOW("c.test", 443), 0).brokered);
}

TEST(secrets)
{
	autoset struct grant_set set =
		set_of("{allow: ['a.test:22,443', 'b.test'], secrets: ['K@a.test']}");
	autogrant struct grant again = grant_from("secret", "K=@/k@a.test");
	autogrant struct grant stray = grant_from("secret", "K@c.test");
	struct access use = { GRANT_SECRET, .secret = "K", .host = "a.test", .port = 443 };
	uint64_t key = set.grants[2].key;
	struct error err;

	assert_int_equal(policy_decide(&set, &use, 0).reason, DECISION_NEEDS_TLS);
	use.tls = true;
	assert_true(allows(&set, &use));
	use.secret = "L";
	assert_false(allows(&set, &use));
	use.secret = "K";
	use.host = "b.test";
	assert_false(allows(&set, &use));
	assert_true(policy_decide(&set, FLOW("a.test", 443), 0).brokered);
	assert_false(policy_decide(&set, FLOW("a.test", 22), 0).brokered);

	assert_int_equal(grant_set_add(&set, &stray, 0, &err), -EINVAL);
	assert_contains(err.hint, "--allow c.test:443");
	assert_int_equal(grant_set_add(&set, &again, 0, &err), 0);
	assert_int_equal(set.count, 3);
	assert_int_equal(revoke_flag(&set, "allow", "a.test:22,443"), 0);
	assert_string_equal(grant_set_find(&set, key)->file, "/k");
	assert_false(allows(&set, FLOW("a.test", 443)));
	assert_int_equal(revoke_flag(&set, "secret", "K@a.test"), 0);
	assert_null(grant_set_find(&set, key));
}

TEST(published_ports)
{
	autoset struct grant_set set = set_of("{publish: ['8080:80', 80]}");
	struct access inbound = { GRANT_PUBLISH, .port = 80, .host_port = 4000 };

	assert_false(allows(&set, &inbound));
	if (set.count != 2)
		abort();
	set.grants[1].host_port = 4000;
	assert_true(allows(&set, &inbound));
	assert_false(allows(&set, &(struct access){ GRANT_PUBLISH, .port = 8080 }));
	assert_int_equal(revoke_flag(&set, "publish", "80"), -EINVAL);
	assert_int_equal(revoke_flag(&set, "publish", "8080:80"), 0);
	assert_int_equal(revoke_flag(&set, "publish", "80"), 0);
	assert_false(allows(&set, &inbound));
}

/* For a.test:443, on a host whose own addresses are 10.9.9.9 and 11.9.9.9. */
static void assert_resolving(const char *section, const char *grants, const char *reason,
			     const char *addresses)
{
	autofree char *node_text = xasprintf("{network: {%s}}", section);
	autofree char *launch = xasprintf("{allow: ['a.test', '0.0.0.0/0', '::/0', %s]}", grants);
	autonode struct node_policy *node = node_with(node_text, &facts);
	autoset struct grant_set set = set_of(launch);
	autofree char *list = xstrdup(addresses);
	struct address own[2], address;
	const struct host_network host = { node_policy_network(node), own, ARRAY_LEN(own) };

	assert_true(address_parse("10.9.9.9", &own[0]) && address_parse("11.9.9.9", &own[1]));
	for (char *rest = list, *text; (text = strsep(&rest, " "));) {
		assert_true(address_parse(text, &address));
		for (int by_name = 0; by_name < 2; by_name++) {
			struct decision decision = policy_decide_address(
				&set, FLOW(by_name ? "a.test" : text, 443), &address, &host, 0);

			if (!streq(decision_reason_name(decision.reason), reason))
				fail_msg("%s is %s", text, decision_reason_name(decision.reason));
			assert_int_equal(decision.allowed, streq(reason, "granted"));
		}
		assert_false(policy_decide_address(&set, FLOW("b.test", 443), &address, &host, 0)
				     .allowed);
	}
}

TEST(resolved_addresses)
{
	assert_resolving("", "", "granted",
			 "11.0.0.1 172.32.0.1 100.128.0.1 2600::1 64:ff9b::b00:1 2002:b00:1::");
	assert_resolving(
		"", "", "private_address",
		"10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 192.0.2.1 198.19.0.1 "
		"240.0.0.1 fd00::1 fec0::1 2001:db8::1 100::1 ::ffff:10.0.0.1 ::10.0.0.1 "
		"64:ff9b::10.0.0.1 2002:a00:1:: 2001:0:b00:1::f5ff:fffe 2001:0:a00:1::f4ff:fffe");
	assert_resolving("private: ['100.64.0.0/10', 'fc00::/7']", "'169.254.0.0/16', '127.0.0.1'",
			 "local_address",
			 "127.0.0.1 0.0.0.0 169.254.1.1 169.254.169.254 100.100.100.200 224.0.0.1 "
			 "255.255.255.255 :: ::1 fe80::1 ff02::1 fd00:ec2::254 ::ffff:127.0.0.1 "
			 "64:ff9b::169.254.169.254 2002:7f00:1:: 64:ff9b:1::1");
	assert_resolving("private: ['10.0.0.0/8']", "'10.9.9.9', '11.9.9.9'", "own_address",
			 "10.9.9.9 11.9.9.9 64:ff9b::11.9.9.9");
	assert_resolving("", "'10.1.0.0/16', 'fd00::1'", "granted", "10.1.2.3 fd00::1");
	assert_resolving("", "'10.0.0.0/7', '10.0.0.1:22', '64:ff9b::/96'", "private_address",
			 "10.0.0.1 64:ff9b::10.0.0.1");
	assert_resolving("private: ['10.1.0.0/16']", "", "granted", "10.1.2.3");
	assert_resolving("denied: ['11.0.0.0/24']", "", "denied_address", "11.0.0.1 2002:b00:1::");
	assert_resolving("allowed: ['127.0.0.1']", "", "private_address", "127.0.0.1");
	assert_resolving("allowed: ['127.0.0.1', '10.9.9.9']", "'127.0.0.1', '10.9.9.9'", "granted",
			 "127.0.0.1 10.9.9.9");
	assert_resolving("allowed: ['169.254.0.0/16']", "'169.254.0.0/16'", "local_address",
			 "169.254.169.254");
}

static void assert_advice(const struct access *access, const char *expected)
{
	autofree char *flags = access_to_flags(access);

	assert_string_equal(flags ?: "none", expected);
}

TEST(advice)
{
	assert_advice(FLOW("A.test.", 22), "--allow a.test:22");
	assert_advice(FLOW("fd00::1", 22), "--allow '[fd00::1]:22'");
	assert_advice(FLOW("a.test; reboot", 22), "none");
	assert_advice(REQUEST("PUT", "a.test", "/*"), "--allow 'PUT https://a.test/%2A'");
	assert_advice(REQUEST("PUT", "a.test", NULL), "--allow a.test:443");
}

TEST(a_full_set)
{
	autoset struct grant_set set = { 0 };
	struct error err;

	for (int i = 0; i <= LAUNCH_MAX_ALLOWS; i++) {
		autofree char *name = xasprintf("h%d.test", i);
		autogrant struct grant grant = grant_from("allow", name);

		assert_int_equal(grant_set_add(&set, &grant, 0, &err),
				 i < LAUNCH_MAX_ALLOWS ? 0 : -E2BIG);
		assert_int_equal(allows(&set, FLOW(name, 443)), i < LAUNCH_MAX_ALLOWS);
	}
	assert_int_equal(grant_set_add(&set, &set.grants[0], 0, &err), 0);
	assert_true(allows(&set, FLOW("h0.test", 443)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(flows),
		cmocka_unit_test(requests),
		cmocka_unit_test(secrets),
		cmocka_unit_test(published_ports),
		cmocka_unit_test(resolved_addresses),
		cmocka_unit_test(advice),
		cmocka_unit_test(a_full_set),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
