/* Seeded random grants and accesses, held against a linear scan and against each other. */
#include "policy/url_path.h"
#include "tests/unit/policy/network.h"

#define ROUNDS 3000
#define PICK(array) ((array)[nrand48(seed) % ARRAY_LEN(array)])

static unsigned short seed[3] = { 4, 5, 6 };

static struct grant random_grant(void)
{
	static const char *const hosts[] = { "a.test", "b.a.test", "*.a.test",    "*.test",
					     "*",      "11.0.0.1", "11.0.0.0/30", "[2600::1]" };
	static const char *const ports[] = { "80", "443", "80,443", "400-500", "443/udp" };
	static const char *const starts[] = { "GET https", "PUT http", "* https" };
	static const char *const places[] = { "/", "/*", "/a", "/a*", "/a/*", "/*/b", "/a/%2A" };
	autofree char *text =
		nrand48(seed) % 4 ? xasprintf("%s://%s%s", PICK(starts), PICK(hosts), PICK(places))
				  : xasprintf("%s:%s", PICK(hosts), PICK(ports));
	struct grant grant =
		nrand48(seed) % 8 ? grant_from("allow", text) : grant_from("secret", "K@a.test");

	grant.lifetime_ms = 1 + nrand48(seed) % 40;
	return grant;
}

static struct access random_access(void)
{
	static const char *const hosts[] = { "a.test",   "b.a.test", "ba.test", "test",
					     "11.0.0.1", "11.0.0.4", "2600::1" };
	static const char *const places[] = { "/", "/a", "/ab", "/a/", "/a/b", "/a/*", "/c/b" };
	static const char *const methods[] = { NULL, "GET", "PUT" };
	static const uint16_t ports[] = { 80, 443, 443, 444 };

	return (struct access){ GRANT_ALLOW,
				.host = PICK(hosts),
				.port = PICK(ports),
				.tls = nrand48(seed) % 2,
				.method = PICK(methods),
				.path = PICK(places) };
}

TEST(the_index_agrees_with_a_scan_and_only_granting_widens)
{
	autoset struct grant_set set = { 0 };
	int allowed = 0, asked = 0;

	for (int64_t now = 1; now < ROUNDS; now++) {
		autogrant struct grant grant = random_grant(), removed = { 0 };
		struct access accesses[16];
		bool before[ARRAY_LEN(accesses)], adding = nrand48(seed) % 2;
		struct error err;

		for (size_t i = 0; i < ARRAY_LEN(accesses); i++) {
			accesses[i] = random_access();
			before[i] = policy_decide(&set, &accesses[i], now).allowed;
		}
		if (adding)
			grant_set_add(&set, &grant, now, &err);
		else if (grant_set_revoke(&set, &grant, &removed, &err) < 0)
			grant_set_take_expired(&set, now, &removed);
		for (size_t i = 0; i < ARRAY_LEN(accesses); i++, asked++) {
			struct decision fast = policy_decide(&set, &accesses[i], now);
			struct decision slow = policy_decide(
				&(struct grant_set){ set.grants, set.count }, &accesses[i], now);

			assert_int_equal(fast.reason, slow.reason);
			assert_int_equal(fast.brokered, slow.brokered);
			assert_true(fast.allowed == before[i] ||
				    (fast.allowed == adding && grant.kind == GRANT_ALLOW));
			allowed += fast.allowed;
		}
	}
	assert_in_range(allowed, asked / 10, asked / 2);
}

TEST(the_advised_grant_allows_the_access)
{
	for (int round = 0; round < ROUNDS; round++) {
		const struct access access = random_access();
		autoset struct grant_set set = { 0 };
		autogrant struct grant grant = { 0 };
		struct error err;

		assert_int_equal(access_to_grant(&access, &grant, &err), 0);
		assert_int_equal(grant_set_add(&set, &grant, 0, &err), 0);
		assert_true(allows(&set, &access));
	}
}

static char *jumble(const char *start, const char *const *parts, size_t count)
{
	struct buf text = { 0 };

	buf_add_text(&text, start);
	for (long left = nrand48(seed) % 7; left > 0; left--)
		buf_add_text(&text, parts[nrand48(seed) % count]);
	return buf_take_text(&text);
}

TEST(a_normal_path_stays_as_it_is)
{
	static const char *const parts[] = { "/",  "/",  ".", "..", "%2e", "%",
					     "25", "2f", "a", ";",  "\xe9" };

	for (int round = 0; round < 10 * ROUNDS; round++) {
		autofree char *path = jumble("/", parts, ARRAY_LEN(parts)), *once = NULL,
			      *twice = NULL;
		struct error err;

		if (url_path_normalise(path, strlen(path), &once, &err) < 0)
			continue;
		assert_true(!strstr(once, "//") && !strstr(once, "/../") &&
			    !strcasestr(once, "%2f"));
		assert_int_equal(url_path_normalise(once, strlen(once), &twice, &err), 0);
		assert_string_equal(once, twice);
	}
}

TEST(whatever_parses_reads_back_the_same)
{
	static const char *const parts[] = { "a",        ".",    "*",   ":",       "::", "/", "[",
					     "]",        "1",    "8",   "-",       ",",  " ", "@",
					     "https://", "/udp", "npm", "1.0.0.0", "K@" };
	int parsed = 0;

	for (int round = 0; round < 30 * ROUNDS; round++) {
		autofree char *text = jumble("", parts, ARRAY_LEN(parts));
		autogrant struct grant grant = { 0 }, back = { 0 };
		struct error err;

		if (grant_from_flag(grant_kind_name(1 + round % 3), text, &paths, &grant, &err) < 0)
			continue;

		autojson json_object *object = grant_to_json(&grant);
		if (grant_from_json(object, NULL, &back, &err) < 0 || !grant_equal(&grant, &back))
			fail_msg("%s became %s", text, json_text(object));
		parsed++;
	}
	assert_true(parsed > ROUNDS / 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_index_agrees_with_a_scan_and_only_granting_widens),
		cmocka_unit_test(the_advised_grant_allows_the_access),
		cmocka_unit_test(a_normal_path_stays_as_it_is),
		cmocka_unit_test(whatever_parses_reads_back_the_same),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
