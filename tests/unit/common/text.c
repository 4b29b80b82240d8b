#include "common/text.h"
#include "tests/unit/unit.h"

static void assert_text(char *text, const char *expected)
{
	assert_string_equal(text, expected);
	free(text);
}

TEST(escaping)
{
	static const char *const rows[][2] = {
		{ "caf\u00e9 \U0001f600", "caf\u00e9 \U0001f600" },
		{ "a\n\t\r\x1b[2J\x7f", "a\\n\\t\\x0d\\x1b[2J\\x7f" },
		{ "\xc2\x9b", "\\u009b" },
		{ "\u200b\u2028\ufeff", "\\u200b\\u2028\\ufeff" },
		{ "\U000e0041", "\\U000e0041" },
		{ "\xc0\xaf", "\\xc0\\xaf" },                   /* overlong */
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" },          /* a surrogate */
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* past the last character */
		{ "\xe2\x82", "\\xe2\\x82" },                   /* cut short */
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_text(text_escape(rows[i][0]), rows[i][1]);
	assert_text(text_escape_bytes("a\0\xc3\xa9", 3), "a\\x00\\xc3");
	assert_text(text_to_utf8("\n\u00e9\xe9"), "\n\u00e9\\xe9");
}

TEST(commands_are_quoted_for_a_shell)
{
	const char *words[] = { "ls", "/a-b:c", "", "it's", "$x y", "\n", NULL };

	assert_text(text_command((char *const *)words), "ls /a-b:c '' 'it'\\''s' '$x y' '\\n'");
	assert_text(text_command(NULL), "");
}

TEST(hex)
{
	static const char *const bad[] = { "", "00f", "00ff0", "00FF", "00fg", "00ff " };
	uint8_t bytes[2];
	char digits[5];

	assert_true(text_from_hex("0af1", bytes, 2));
	assert_memory_equal(bytes, "\x0a\xf1", 2);
	text_to_hex(bytes, 2, digits);
	assert_string_equal(digits, "0af1");
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_false(text_from_hex(bad[i], bytes, 2));
}

TEST(distance)
{
	autofree char *long_word = xasprintf("%01000d", 0);

	assert_int_equal(text_distance("memory", "memory"), 0);
	assert_int_equal(text_distance("memory", "memroy"), 1);
	assert_int_equal(text_distance("cpus", "cpu"), 1);
	assert_int_equal(text_distance("kitten", "sitting"), 3);
	assert_int_equal(text_distance("", "disk"), 4);
	assert_true(text_distance(long_word, "disk") > 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(escaping),
		cmocka_unit_test(commands_are_quoted_for_a_shell),
		cmocka_unit_test(hex),
		cmocka_unit_test(distance),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
