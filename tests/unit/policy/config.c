#include "policy/config.h"
#include "tests/unit/policy/fixture.h"

static json_object *parse(const char *bytes, size_t length)
{
	json_object *object = NULL;
	struct error err;

	if (config_parse(bytes, length, &object, &err) < 0)
		fail_msg("%s", err.message);
	return object;
}

TEST(saved_files_load_like_clean_ones)
{
	static const char *const forms[] = {
		"{\"a\":[1,\"x//#\"]}",
		"\ufeff\ufeff{\"a\":[1,\"x//#\"]}",
		"# one\r{ // two\r\n\"a\" /* 3\n*/ : [1, \"x//#\",],\r}\n// end",
		"```json\n{'a': [+1, 'x//#']}\n```\n",
		"{a:\u00a0[1,\u200b\"\\u0078\\/\\/#\"]}\r\n\x1a",
		"// caf\xe9\n{\"a\":[1,\"x//#\"]}",
	};

	for (size_t i = 0; i < ARRAY_LEN(forms); i++)
		assert_json(parse(forms[i], strlen(forms[i])), "{'a':[1,'x//#']}");
}

static void assert_wide(const void *text, size_t size, size_t width)
{
	for (int form = 0; form < 4; form++) {
		autofree char *bytes = xcalloc(size, 1);
		size_t skip = form & 1 ? width : 0, flip = form & 2 ? width - 1 : 0;

		for (size_t i = 0; i < size; i++)
			bytes[i] = ((const char *)text)[i ^ flip];
		assert_json(parse(bytes + skip, size - skip - width),
			    "{'a':'\u00e9\u20ac\U0001f600'}");
	}
}

TEST(wide_encodings_in_both_orders_with_and_without_a_mark)
{
	static const uint16_t utf16[] = u"\ufeff{\r\n\"a\": \"\u00e9\u20ac\U0001f600\"}";
	static const uint32_t utf32[] = U"\ufeff{\r\n\"a\": \"\u00e9\u20ac\U0001f600\"}";
	static const char escaped[] = "{a: '\\u00e9\\u20AC\\ud83d\\ude00'}";

	assert_wide(utf16, sizeof utf16, 2);
	assert_wide(utf32, sizeof utf32, 4);
	assert_json(parse(escaped, strlen(escaped)), "{'a':'\u00e9\u20ac\U0001f600'}");
}

TEST(values_know_their_line)
{
	static const char text[] = "\r\n{\ra:\nnull, /*\n*/ b: [1,\n{}]}";
	autojson json_object *object = parse(text, strlen(text));

	assert_int_equal(config_line(object), 2);
	assert_int_equal(config_key_line(object, "a"), 3);
	assert_int_equal(config_key_line(object, "b"), 5);
	assert_int_equal(config_item_line(json_get(object, "b"), 1), 6);
	assert_int_equal(config_item_line(json_get(object, "b"), 2), 0);
}

static void assert_bad(const struct refusal *row, size_t length)
{
	json_object *object = NULL;
	struct error err;

	assert_refusal(row, config_parse(row->input, length, &object, &err), &err);
	assert_null(object);
}

TEST(faults_name_their_line)
{
	static const struct refusal rows[] = {
		{ "{a: null,\r\n\r\n\"\\u0061\": 2}", "line 3: duplicate key \"a\"", "line 1" },
		{ "{\n\u201ca\u201d: 1}", "line 2: found a curly quote", "straight" },
		{ "{a: \u20181\u2019}", "curly quote" },
		{ "{a: \"1\u201d\n}", "line 1: a string is not closed", "straight" },
		{ "{a: 1\nb: 2}", "line 2: expected a comma", "missing comma" },
		{ "{a: 1,5}", "comma in it", "1.5" },
		{ "{a: 512M}", "512M is not a JSON value", "\"512M\"" },
		{ "{a: yes}", "yes is not" },
		{ "{a: 010}", "010 is not" },
		{ "{a: 1e999}", "1e999 is not" },
		{ "{a: NaN}", "NaN is not" },
		{ "{a: 'C:\\data'}", "\\d does not", "paths use /" },
		{ "{a: '\\u0000'}", "\\u0000 does not" },
		{ "{a: '\\ud83d'}", "\\ud83d does not" },
		{ "{a: '\\", "does not stand" },
		{ "{a: 'caf\xe9'}", "not UTF-8", "save the file" },
		{ "{a = 1}", "colon" },
		{ "{a: 1,,}", "expected a key" },
		{ "{a: [1}", "a comma or ]" },
		{ "{a: 1", "the file ends" },
		{ "{\n/* a: 1}", "line 2: a comment is not closed" },
		{ "{}\n{}", "line 2: expected the end" },
		{ "[]", "expected {" },
		{ "// nothing", "the file ends" },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_bad(&rows[i], strlen(rows[i].input));
	assert_bad(&(struct refusal){ "{ }\n\0{}", "line 2: this is not text" }, 7);
	assert_bad(&(struct refusal){ "\xff\xfe{\0\0\xd8 \0}\0", "not text" }, 10);
}

TEST(limits)
{
	static const char deepest[] = "{a:[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]}";
	static const char deeper[] = "{a:[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]}";
	autofree char *large = xasprintf("{%*s} ", (int)CONFIG_MAX_BYTES - 2, "");
	autobuf struct buf many = { 0 };

	buf_add_text(&many, "{a: [");
	for (int i = 0; i < CONFIG_MAX_VALUES; i++)
		buf_add_text(&many, "{},");
	assert_bad(&(struct refusal){ many.data, "limit of 64000 values" }, many.length);
	json_object_put(parse(deepest, strlen(deepest)));
	assert_bad(&(struct refusal){ deeper, "limit of 16 levels" }, strlen(deeper));
	assert_json(parse(large, CONFIG_MAX_BYTES), "{}");
	assert_bad(&(struct refusal){ large, "limit of 4194304 bytes" }, CONFIG_MAX_BYTES + 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(saved_files_load_like_clean_ones),
		cmocka_unit_test(wide_encodings_in_both_orders_with_and_without_a_mark),
		cmocka_unit_test(values_know_their_line),
		cmocka_unit_test(faults_name_their_line),
		cmocka_unit_test(limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
