#include "common/units.h"
#include "tests/unit/unit.h"

#define REFUSED UINT64_MAX

struct row {
	const char *text;
	uint64_t value;
};

static void assert_rows(int (*parse)(const char *, uint64_t *, struct error *),
			const struct row *rows)
{
	for (; rows->text; rows++) {
		struct error err;
		uint64_t value;

		if (parse(rows->text, &value, &err) < 0) {
			assert_contains(err.message, rows->text);
			value = REFUSED;
		}
		if (value != rows->value)
			fail_msg("\"%s\" gave %ju", rows->text, (uintmax_t)value);
	}
}

TEST(sizes)
{
	static const struct row rows[] = {
		{ "512m", 512 * MIB },
		{ " 512 MiB ", 512 * MIB },
		{ "0.5G", 512 * MIB },
		{ "4096B", 4096 },
		{ "0.1K", 103 },
		{ "8388607T", 8388607 * KIB * GIB },
		{ "8388608T", REFUSED },
		{ "512", REFUSED },
		{ "", REFUSED },
		{ ".G", REFUSED },
		{ "1,5G", REFUSED },
		{ "-1G", REFUSED },
		{ "1.2.3G", REFUSED },
		{ "1G1M", REFUSED },
		{ "99999999999999999999B", REFUSED },
		{ NULL },
	};

	assert_rows(units_parse_size, rows);
}

TEST(durations)
{
	static const struct row rows[] = {
		{ "500ms", 500 },
		{ "1.5m", 90000 },
		{ "1h 30m", 5400000 },
		{ "2 days", 172800000 },
		{ "60", REFUSED },
		{ "1h30", REFUSED },
		{ "", REFUSED },
		{ "1w", REFUSED },
		{ "9223372036854775807ms1ms", REFUSED },
		{ NULL },
	};

	assert_rows(units_parse_duration, rows);
}

TEST(cpus)
{
	static const struct row rows[] = {
		{ "2", 2000 },   { "0.1", 100 },     { "500m", 500 },    { "0.0001", 1 },
		{ "", REFUSED }, { "0,5", REFUSED }, { "1e3", REFUSED }, { NULL },
	};

	assert_rows(units_parse_cpus, rows);
}

TEST(whole_numbers)
{
	static const char *const bad[] = { "", "256", "+1", " 1", "1x", "18446744073709551616" };
	uint64_t value = 0;

	assert_true(units_parse_uint("255", 255, &value));
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_false(units_parse_uint(bad[i], 255, &value));
	assert_int_equal(value, 255);
}

TEST(printing)
{
	struct units_text now = units_now();

	assert_string_equal(units_size(1023).text, "1023 B");
	assert_string_equal(units_size(1536 * MIB).text, "1.5 GiB");
	assert_string_equal(units_size(2048 * KIB * GIB).text, "2048 TiB");
	assert_string_equal(units_duration(0).text, "0s");
	assert_string_equal(units_duration(5400000).text, "90m");
	assert_string_equal(units_duration(1001).text, "1001ms");
	assert_string_equal(units_cpus(10).text, "0.01");
	assert_int_equal(strlen(now.text), strlen("2000-01-01T00:00:00.000000Z"));
	assert_int_equal(now.text[26], 'Z');
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes),    cmocka_unit_test(durations),
		cmocka_unit_test(cpus),     cmocka_unit_test(whole_numbers),
		cmocka_unit_test(printing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
