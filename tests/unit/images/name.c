#include "tests/unit/unit.h"

#include "images/name.h"

TEST(names_have_one_spelling)
{
	static const char *const cases[][3] = {
		{ "py", "py", "latest" },
		{ "py:latest", "py", "latest" },
		{ "debian:12", "debian:12", "12" },
		{ "a_b/c--d:V1.0_rc", "a_b/c--d:V1.0_rc", "V1.0_rc" },
		{ "example.com:5000/app", "example.com:5000/app", "latest" },
		{ "example.com:5000/team/app:1.0", "example.com:5000/team/app:1.0", "1.0" },
	};
	struct image_name name;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_int_equal(image_name_parse(cases[i][0], &name, &err), 0);
		assert_string_equal(name.text, cases[i][1]);
		assert_string_equal(image_name_tag(&name), cases[i][2]);
	}
}

TEST(other_text_is_refused)
{
	static const char *const cases[] = { "",      "..",    "a/../b", "/a",  "a/",       "a//b",
					     "Py",    "-a",    "a b",    "a+b", "a:",       "a:-1",
					     "a:b:c", "a:b/c", "a@b",    "a\n", "sha256:ab" };
	char too_long[IMAGE_NAME_MAX + 2] = "";
	struct image_name name;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		assert_int_equal(image_name_parse(cases[i], &name, &err), -EINVAL);
	memset(too_long, 'a', IMAGE_NAME_MAX + 1);
	assert_int_equal(image_name_parse(too_long, &name, &err), -EINVAL);
	assert_int_equal(image_name_parse(too_long + 1, &name, &err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_have_one_spelling),
		cmocka_unit_test(other_text_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
