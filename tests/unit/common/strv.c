#include "common/strv.h"
#include "tests/unit/unit.h"

TEST(null_is_the_empty_vector)
{
	char **vector = NULL;

	strv_extend(&vector, NULL);
	assert_int_equal(strv_length(vector), 0);
	assert_false(strv_contains(vector, ""));
	assert_null(strv_get_env(vector, "A"));
	strv_free(&vector);
}

TEST(additions_are_copies_in_order)
{
	autostrv char **first = NULL;
	autostrv char **second = NULL;

	strv_add(&first, "a");
	strv_addf(&first, "b%d", 2);
	strv_add(&second, "");
	strv_extend(&second, first);
	strv_free(&first);
	assert_null(first);
	assert_int_equal(strv_length(second), 3);
	assert_string_equal(second[2], "b2");
	assert_true(strv_contains(second, "a"));
	assert_false(strv_contains(second, "b"));
}

TEST(variables_match_by_their_whole_name)
{
	autostrv char **env = NULL;

	strv_set_env(&env, "PATHS=1");
	strv_set_env(&env, "PATH=2");
	strv_set_env(&env, "PATH=a=b");
	strv_set_env(&env, "EMPTY=");
	assert_int_equal(strv_length(env), 3);
	assert_string_equal(strv_get_env(env, "PATH"), "a=b");
	assert_string_equal(strv_get_env(env, "PATHS"), "1");
	assert_string_equal(strv_get_env(env, "EMPTY"), "");
	assert_null(strv_get_env(env, "PAT"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(null_is_the_empty_vector),
		cmocka_unit_test(additions_are_copies_in_order),
		cmocka_unit_test(variables_match_by_their_whole_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
