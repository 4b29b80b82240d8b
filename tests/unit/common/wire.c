#include "common/wire.h"
#include "tests/unit/unit.h"

static bool valid(unsigned type, uint32_t length, enum wire_side sender)
{
	return wire_header_valid((struct wire_header){ .type = type, .length = length }, sender);
}

TEST(unknown_types_are_refused)
{
	static const unsigned types[] = { 0, WIRE_TYPE_COUNT, UINT16_MAX };

	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		assert_false(valid(types[i], 0, WIRE_GUEST) || valid(types[i], 0, WIRE_HOST));
}

TEST(data_is_bounded_and_never_empty)
{
	assert_false(valid(WIRE_DATA, 0, WIRE_GUEST));
	assert_true(valid(WIRE_DATA, 1, WIRE_GUEST));
	assert_true(valid(WIRE_DATA, WIRE_MAX_PAYLOAD, WIRE_GUEST));
	assert_false(valid(WIRE_DATA, WIRE_MAX_PAYLOAD + 1, WIRE_GUEST));
	assert_false(valid(WIRE_DATA, UINT32_MAX, WIRE_HOST));
}

TEST(all_else_from_a_guest_has_one_size)
{
	for (unsigned type = WIRE_DATA + 1; type < WIRE_TYPE_COUNT; type++) {
		unsigned sizes = 0;

		for (uint32_t length = 0; length <= 2 * WIRE_MAX_PAYLOAD; length++)
			sizes += valid(type, length, WIRE_GUEST);
		assert_in_range(sizes, 0, 1);
	}
}

TEST(a_guest_gives_no_commands)
{
	static const uint32_t commands[][2] = {
		{ WIRE_SYNC, sizeof(struct wire_sync) },
		{ WIRE_REQUEST, 1 },
		{ WIRE_CREATE, 0 },
		{ WIRE_START, 0 },
		{ WIRE_SIGNAL, sizeof(struct wire_signal) },
		{ WIRE_RESIZE, sizeof(struct wire_size) },
	};

	for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
		assert_true(valid(commands[i][0], commands[i][1], WIRE_HOST));
		assert_false(valid(commands[i][0], commands[i][1], WIRE_GUEST));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unknown_types_are_refused),
		cmocka_unit_test(data_is_bounded_and_never_empty),
		cmocka_unit_test(all_else_from_a_guest_has_one_size),
		cmocka_unit_test(a_guest_gives_no_commands),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
