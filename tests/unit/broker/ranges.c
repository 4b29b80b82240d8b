#include "runtime/broker/ranges.h"
#include "tests/unit/unit.h"

#define BYTES 24
#define OWNERS 3

static unsigned pick(unsigned count)
{
	static uint32_t seed = 1;

	seed = seed * 1664525 + 1013904223;
	return (seed >> 16) % count;
}

/* What each owner holds on each byte: the plain model that the ranges must agree with. */
static uint32_t model[OWNERS][BYTES];

static bool model_conflicts(const struct range *wanted)
{
	for (unsigned owner = 0; owner < OWNERS; owner++)
		for (uint64_t byte = wanted->start; byte <= wanted->end; byte++)
			if (owner != wanted->owner && wanted->type != F_UNLCK &&
			    model[owner][byte] != F_UNLCK &&
			    (model[owner][byte] == F_WRLCK || wanted->type == F_WRLCK))
				return true;
	return false;
}

static void assert_matches_model(const struct ranges *ranges)
{
	size_t runs = 0;

	for (unsigned byte = 0; byte < BYTES; byte++) {
		struct range span = { byte, BYTES };
		bool held = false;

		for (unsigned owner = 0; owner < OWNERS; owner++) {
			uint32_t type = model[owner][byte];

			held |= type != F_UNLCK;
			runs += type != F_UNLCK && (byte == 0 || model[owner][byte - 1] != type);
		}
		assert_true(ranges_first_gap(ranges, &span));
		assert_int_equal(span.start != byte, held);
		span.type = F_WRLCK;
		span.owner = OWNERS;
		assert_null(ranges_conflict(ranges, &span));
	}
	assert_int_equal(ranges->count, runs);
}

TEST(agrees_with_a_byte_by_byte_model)
{
	static const uint32_t types[] = { F_RDLCK, F_WRLCK, F_UNLCK };
	struct ranges ranges = { 0 };

	for (unsigned i = 0; i < OWNERS * BYTES; i++)
		model[i / BYTES][i % BYTES] = F_UNLCK;
	for (int round = 0; round < 20000; round++) {
		struct range wanted = { pick(BYTES), 0, pick(OWNERS), types[pick(3)] };

		wanted.end = wanted.start + pick(BYTES - wanted.start);
		assert_int_equal(ranges_conflict(&ranges, &wanted) != NULL,
				 model_conflicts(&wanted));
		if (model_conflicts(&wanted))
			continue;
		ranges_set(&ranges, &wanted);
		for (uint64_t byte = wanted.start; byte <= wanted.end; byte++)
			model[wanted.owner][byte] = wanted.type;
		assert_matches_model(&ranges);
	}
	free(ranges.items);
}

TEST(reaches_the_last_offset)
{
	struct ranges ranges = { 0 };
	struct range span = { 0, INT64_MAX };

	ranges_set(&ranges, &(struct range){ 0, INT64_MAX, 1, F_WRLCK });
	assert_false(ranges_first_gap(&ranges, &span));
	ranges_set(&ranges, &(struct range){ 5, 5, 1, F_UNLCK });
	assert_int_equal(ranges.count, 2);
	assert_int_equal(ranges.items[1].end, INT64_MAX);
	free(ranges.items);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_a_byte_by_byte_model),
		cmocka_unit_test(reaches_the_last_offset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
