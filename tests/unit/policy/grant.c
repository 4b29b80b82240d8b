#include "policy/decide.h"
#include "tests/unit/policy/fixture.h"

static struct grant grant_of(const char *text, uint64_t lifetime_ms)
{
	struct grant grant = { 0 };
	struct error err;

	assert_int_equal(grant_match_from_flag("mount", text, &paths, &grant, &err), 0);
	grant.lifetime_ms = lifetime_ms;
	return grant;
}

static int add(struct grant_set *set, const char *text, uint64_t lifetime_ms)
{
	autogrant struct grant grant = grant_of(text, lifetime_ms);
	struct error err;

	return grant_set_add(set, &grant, 1000, &err);
}

static int take_back(struct grant_set *set, const char *text, struct error *err)
{
	autogrant struct grant match = grant_of(text, 0);
	autogrant struct grant removed = { 0 };

	return grant_set_revoke(set, &match, &removed, err);
}

TEST(forms)
{
	autogrant struct grant grant = grant_of("my data:/d:rw", 600000);
	autogrant struct grant back = { 0 };
	autofree char *flags = grant_to_flags(&grant);
	struct error err;

	assert_string_equal(flags, "--mount '/home/ann/project/my data:/d:rw' --for 10m");
	grant_activate(&grant, 5);

	json_object *object = grant_to_json(&grant);
	assert_int_equal(grant_from_json(object, NULL, &back, &err), 0);
	assert_json(object, "{'kind':'mount','source':'/home/ann/project/my data','target':'/d',"
			    "'access':'rw','for':'10m','expires_at_ms':600005}");
	assert_true(grant_equal(&grant, &back));
	back.writable = false;
	assert_false(grant_equal(&grant, &back));
	assert_int_equal(grant_from_flag("allow", "/a:/b", NULL, &back, &err), -EINVAL);
}

TEST(an_expiry_only_moves_earlier)
{
	struct grant grant = { .lifetime_ms = 10, .expires_at_ms = 9999 };

	grant_activate(&grant, 100);
	assert_int_equal(grant.expires_at_ms, 110);
	grant_activate(&grant, 500);
	assert_int_equal(grant.expires_at_ms, 110);

	grant = (struct grant){ .lifetime_ms = UINT64_MAX };
	grant_activate(&grant, 100);
	assert_int_equal(grant.expires_at_ms, INT64_MAX);
	grant = (struct grant){ .lifetime_ms = 10 };
	grant_activate(&grant, -10);
	assert_int_equal(grant.expires_at_ms, 10);
}

TEST(a_live_set)
{
	CLEANUP(grant_set_free) struct grant_set set = { 0 };
	autogrant struct grant gone = { 0 };
	struct error err;

	assert_int_equal(add(&set, "/a:/a:rw", 0), 0);
	assert_int_equal(grant_set_next_expiry(&set), 0);
	assert_int_equal(add(&set, "/b:/b", 500), 0);
	assert_int_equal(add(&set, "/c:/c", 200), 0);
	assert_int_equal(add(&set, "/other:/a", 0), -EEXIST);

	assert_int_equal(grant_set_next_expiry(&set), 1200);
	assert_false(grant_set_take_expired(&set, 1199, &gone));
	assert_true(grant_set_take_expired(&set, 1200, &gone));
	assert_string_equal(gone.target, "/c");
	assert_int_equal(grant_set_next_expiry(&set), 1500);

	assert_int_equal(take_back(&set, "/other:/a", &err), -ENOENT);
	assert_contains(err.hint, "--mount /a:/a:rw, --mount /b:/b");
	assert_int_equal(take_back(&set, "/a:/a", &err), 0);
	assert_int_equal(take_back(&set, "/b/", &err), 0);
	assert_int_equal(set.count, 0);

	for (int i = 0; i <= LAUNCH_MAX_MOUNTS; i++) {
		autofree char *text = xasprintf("/a:/%d", i);

		assert_int_equal(add(&set, text, 0), i < LAUNCH_MAX_MOUNTS ? 0 : -E2BIG);
	}
}

TEST(decisions)
{
	static const struct {
		const char *target;
		bool write;
		int64_t now;
		const char *reason;
		size_t grant;
	} rows[] = {
		{ "/ro", false, INT64_MAX, "granted", 0 }, { "/ro", true, 0, "read_only", 0 },
		{ "/rw", true, 1099, "granted", 1 },       { "/rw", false, 1100, "expired", 1 },
		{ "/rw/x", false, 0, "no_grant", 2 },      { "/r", false, 0, "no_grant", 2 },
		{ "", false, 0, "no_grant", 2 },
	};
	CLEANUP(grant_set_free) struct grant_set set = { 0 };

	assert_false(policy_decide(&set, &(struct access){ GRANT_MOUNT, "/ro" }, 0).allowed);
	add(&set, "/a:/ro", 0);
	add(&set, "/b:/rw:rw", 100);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		struct access access = { GRANT_MOUNT, rows[i].target, rows[i].write };
		struct decision decision = policy_decide(&set, &access, rows[i].now);

		assert_string_equal(decision_reason_name(decision.reason), rows[i].reason);
		assert_int_equal(decision.allowed, streq(rows[i].reason, "granted"));
		assert_int_equal(decision.grant, rows[i].grant);
	}
}

TEST(a_lifetime_that_never_started_allows_nothing)
{
	autogrant struct grant grant = grant_of("/a:/a", 100);
	struct access access = { GRANT_MOUNT, "/a" };

	assert_false(policy_decide(&(struct grant_set){ &grant, 1 }, &access, 0).allowed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(forms),
		cmocka_unit_test(an_expiry_only_moves_earlier),
		cmocka_unit_test(a_live_set),
		cmocka_unit_test(decisions),
		cmocka_unit_test(a_lifetime_that_never_started_allows_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
