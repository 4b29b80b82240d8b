#include "tests/unit/unit.h"

#include "images/pull/challenge.h"

TEST(bearer_challenges)
{
	static const char *const cases[][2] = {
		{ "Bearer realm=\"r\",scope=\"a:b:pull,push\"",
		  "{\"realm\":\"r\",\"scope\":\"a:b:pull,push\"}" },
		{ "bearer REALM = r , service=s", "{\"realm\":\"r\",\"service\":\"s\"}" },
		{ "Basic realm=\"Bearer x\", Bearer realm=\"a\\\"b\", Other realm=c",
		  "{\"realm\":\"a\\\"b\"}" },
		{ "Negotiate YWJj==, Bearer realm=r", "{\"realm\":\"r\"}" },
		{ "Bearer realm=a,realm=b", "{\"realm\":\"a\"}" },
		{ "Bearer realm=\"open\\", "{\"realm\":\"open\\\\\"}" },
		{ "Bearer", "{}" },
		{ "Basic realm=bearer", "null" },
		{ "=,\"==", "null" },
		{ "", "null" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		autojson json_object *found = challenge_find(cases[i][0], "Bearer");

		assert_string_equal(json_text(found), cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(bearer_challenges) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
