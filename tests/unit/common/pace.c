#include "common/pace.h"
#include "tests/unit/unit.h"

/* What a greedy caller gets through in ten seconds, if it wakes `late` after each wait. */
static uint64_t run(uint64_t rate, uint64_t piece, uint64_t late)
{
	struct pace pace = { 0 };
	uint64_t total = 0;

	for (uint64_t now = 1000000; now < 1010000;) {
		uint64_t wait = pace_wait(&pace, now);

		now += wait ? wait + late : 0;
		pace_charge(&pace, piece, rate, now);
		total += piece;
	}
	return total;
}

TEST(the_rate_holds_however_the_work_is_cut)
{
	static const uint64_t rows[][3] = {
		{ 100, 1, 0 },    { 100, 1, 30 },         { 20000, 1, 5 },
		{ MIB, 1500, 0 }, { GIB, 256 * KIB, 10 }, { 1024 * GIB, GIB, 0 },
	};

	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		assert_in_range(run(rows[i][0], rows[i][1], rows[i][2]), rows[i][0] * 99 / 10,
				rows[i][0] * 101 / 10);
}

TEST(a_pause_earns_only_a_short_burst)
{
	struct pace pace = { 0 };
	unsigned at_once = 0;

	for (; pace_wait(&pace, 3600000) == 0; at_once++)
		pace_charge(&pace, 1, 1000, 3600000);
	assert_int_equal(at_once, PACE_BURST_MS + 1);
}

TEST(no_rate_is_no_limit)
{
	struct pace pace = { 0 };

	pace_charge(&pace, UINT64_MAX, 0, 1000);
	assert_int_equal(pace_wait(&pace, 1000), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_rate_holds_however_the_work_is_cut),
		cmocka_unit_test(a_pause_earns_only_a_short_burst),
		cmocka_unit_test(no_rate_is_no_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
