#include "common/moment.h"
#include "tests/unit/unit.h"

TEST(times_are_spelled_as_records_spell_them)
{
	static const char *const cases[][2] = {
		{ "2026-03-02", "2026-03-02T00:00:00.000000Z" },
		{ "2026-03-02 09:14", "2026-03-02T09:14:00.000000Z" },
		{ "2026-03-02T09:14:50Z", "2026-03-02T09:14:50.000000Z" },
		{ "2026-03-02 09:14:50 UTC", "2026-03-02T09:14:50.000000Z" },
		{ "2026-03-02t09:14:50.123456789z", "2026-03-02T09:14:50.123456Z" },
		{ "2026-03-01T00:30:00.5+01:00", "2026-02-28T23:30:00.500000Z" },
		{ "2026-03-02 09:14:50 -0530", "2026-03-02T14:44:50.000000Z" },
		{ "99999d ago", "1970-01-01T00:00:00.000000Z" },
	};
	struct units_text moment;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_int_equal(moment_parse(cases[i][0], &moment, &err), 0);
		assert_string_equal(moment.text, cases[i][1]);
	}
}

TEST(a_duration_is_that_long_ago)
{
	struct units_text hour, minute;
	struct error err;

	assert_int_equal(moment_parse("1h", &hour, &err), 0);
	assert_int_equal(moment_parse("1 minute ago", &minute, &err), 0);
	assert_true(strcmp(hour.text, minute.text) < 0 &&
		    strcmp(minute.text, units_now().text) < 0);
}

TEST(what_could_mean_two_things_is_refused)
{
	static const char *const cases[] = {
		"",         "15",         "1772442890",           "01/02/2026",
		"26-03-02", "2026-02-30", "2026-03-02T25:00",     "2026-03-02T09",
		"09:14",    "yesterday",  "2026-03-02 09:14 CET", "9999-12-31T23:59-01:00",
	};
	struct units_text moment;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		if (moment_parse(cases[i], &moment, &err) != -EINVAL)
			fail_msg("\"%s\" was read as %s", cases[i], moment.text);
}

TEST(a_written_time_is_counted_in_milliseconds)
{
	assert_int_equal(moment_milliseconds("2026-03-02T09:14:50.123999Z", -1), 1772442890123);
	assert_int_equal(moment_milliseconds("2026-03-02T10:14:50+01:00", -1), 1772442890000);
	assert_int_equal(moment_milliseconds("2026-03-02T09:14:50.1e400Z", 7), 7);
	assert_int_equal(moment_milliseconds("15m", 7), 7);
	assert_int_equal(moment_milliseconds("", 7), 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(times_are_spelled_as_records_spell_them),
		cmocka_unit_test(a_duration_is_that_long_ago),
		cmocka_unit_test(what_could_mean_two_things_is_refused),
		cmocka_unit_test(a_written_time_is_counted_in_milliseconds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
