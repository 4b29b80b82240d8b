#include "tests/unit/unit.h"

#include "images/reference.h"

#define PIN "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

TEST(names_have_one_spelling)
{
	static const char *const cases[][3] = {
		{ "py", "py", "latest" },
		{ "py:latest", "py", "latest" },
		{ "debian:12", "debian:12", "12" },
		{ "a_b/c--d:V1.0_rc", "a_b/c--d:V1.0_rc", "V1.0_rc" },
		{ "example.com:5000/app", "example.com:5000/app", "latest" },
		{ "example.com:5000/team/app:1.0", "example.com:5000/team/app:1.0", "1.0" },
		{ "a.b:1/c:2@" PIN, "a.b:1/c@" PIN, "latest" },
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
	assert_int_equal(image_name_parse("@" PIN, &name, &err), -EINVAL);
	assert_int_equal(image_name_parse("a@" PIN "0", &name, &err), -EINVAL);
	assert_int_equal(image_name_parse("a@" PIN "@" PIN, &name, &err), -EINVAL);
	memset(too_long, 'a', IMAGE_NAME_MAX + 1);
	assert_int_equal(image_name_parse(too_long, &name, &err), -EINVAL);
	assert_int_equal(image_name_parse(too_long + 1, &name, &err), 0);
}

TEST(where_a_name_leads)
{
	static const char *const cases[][4] = {
		{ "debian", "docker.io", "library/debian", "latest" },
		{ "team/app:1", "docker.io", "team/app", "1" },
		{ "app.v2:5000", "docker.io", "library/app.v2", "5000" },
		{ "index.docker.io/debian:12", "docker.io", "library/debian", "12" },
		{ "localhost/app", "localhost", "app", "latest" },
		{ "box:5000/a/b:1@" PIN, "box:5000", "a/b", PIN },
	};
	struct image_reference found;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_int_equal(image_reference_parse(cases[i][0], "docker.io", &found, &err), 0);
		assert_string_equal(found.host, cases[i][1]);
		assert_string_equal(found.repository, cases[i][2]);
		assert_string_equal(found.version, cases[i][3]);
	}
	assert_int_equal(image_reference_parse("team/app", NULL, &found, &err), -ENOENT);
	assert_int_equal(image_reference_parse("box:70000/app", NULL, &found, &err), -EINVAL);
	assert_int_equal(image_reference_parse("app", "example.com/team", &found, &err), -EINVAL);
}

TEST(only_this_machine_is_loopback)
{
	assert_true(image_reference_is_loopback("localhost:5000"));
	assert_true(image_reference_is_loopback("127.1.2.3"));
	assert_false(image_reference_is_loopback("127.0.0.1.example.com"));
	assert_false(image_reference_is_loopback("localhost.example.com:5000"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_have_one_spelling),
		cmocka_unit_test(other_text_is_refused),
		cmocka_unit_test(where_a_name_leads),
		cmocka_unit_test(only_this_machine_is_loopback),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
