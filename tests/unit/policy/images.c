#include "tests/unit/policy/fixture.h"

#define ZEROS "000000000000000000000000000000000000000000000000000000000000000"
#define LISTED "sha256:" ZEROS "a"
#define OTHER "sha256:" ZEROS "b"

static int admit(const char *policy, const char *digest, struct error *err)
{
	autonode struct node_policy *node = node_with(policy, &facts);

	return policy_admit_image(node, digest, err);
}

TEST(only_listed_digests_boot)
{
	const char *listed = "{images: {allowed: ['" LISTED "']}}";
	struct error err;

	assert_int_equal(admit(NULL, OTHER, &err), 0);
	assert_int_equal(admit("{images: {quota: '1G'}}", NULL, &err), 0);
	assert_int_equal(admit(listed, LISTED, &err), 0);
	assert_int_equal(admit(listed, NULL, &err), -EPERM);
	assert_int_equal(admit("{images: {allowed: []}}", LISTED, &err), -EPERM);
	assert_int_equal(admit(listed, OTHER, &err), -EPERM);
	assert_contains(err.message, OTHER);
	assert_contains(err.hint, NODE_FILE);
}

TEST(the_section_is_shown_as_it_was_read)
{
	autonode struct node_policy *node =
		node_with("{images: {allowed: [], quota: '2G'}}", &facts);
	autojson json_object *shown = node_policy_to_json(node);

	assert_json(json_object_get(json_get(shown, "images")), "{'allowed':[],'quota':'2G'}");
	assert_int_equal(node_policy_image_quota(node), 2 * GIB);
}

TEST(bad_sections)
{
	static const struct refusal rows[] = {
		{ "{images: {allow: []}}", "unknown key", "\"allowed\"" },
		{ "{images: {allowed: null}}", "could mean", "[]" },
		{ "{images: {allowed: '" LISTED "'}}", "expected a list" },
		{ "{images: {allowed: [\n'debian:12']}}", "line 2: \"debian:12\" is not",
		  "inspect" },
		{ "{images: {allowed: ['" LISTED "0']}}", "is not an image's digest" },
		{ "{images: {allowed: [null]}}", "is not an image's digest" },
		{ "{images: {quota: 10}}", "no unit" },
	};

	for (const struct refusal *row = rows; row < rows + ARRAY_LEN(rows); row++) {
		struct node_policy *node = NULL;
		struct error err;

		assert_refusal(
			row,
			node_policy_from_text(row->input, strlen(row->input), &facts, &node, &err),
			&err);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_listed_digests_boot),
		cmocka_unit_test(the_section_is_shown_as_it_was_read),
		cmocka_unit_test(bad_sections),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
