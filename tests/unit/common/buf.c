#ifdef SANDBOXD_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

#include "common/buf.h"
#include "tests/unit/unit.h"

TEST(a_zeroed_buffer_is_empty_text)
{
	autobuf struct buf buf = { 0 };

	buf_add(&buf, NULL, 0);
	buf_drop(&buf, 0);

	autofree char *taken = buf_take_text(&buf);
	assert_string_equal(taken, "");
	assert_string_equal(buf_text(&buf), "");
}

TEST(text_is_taken_from_the_first_byte_kept)
{
	autobuf struct buf buf = { 0 };

	buf_add_text(&buf, "drop ");
	buf_printf(&buf, "%s=%0100d", "n", 7);
	buf_drop(&buf, 5);

	autofree char *taken = buf_take_text(&buf);
	assert_int_equal(strlen(taken), 102);
	assert_memory_equal(taken, "n=00", 4);
	assert_int_equal(buf.length, 0);
}

TEST(a_queue_keeps_order_in_bounded_memory)
{
	autobuf struct buf buf = { 0 };
	unsigned short seed[3] = { 1 };
	uint8_t added = 0, dropped = 0;

	for (int round = 0; round < 5000; round++) {
		size_t size = nrand48(seed) % 200;
		uint8_t *room = (uint8_t *)buf_reserve(&buf, size + 8);

		for (size_t i = 0; i < size; i++)
			room[i] = added++;
		buf_commit(&buf, size);

		size = nrand48(seed) % (buf.length + 1);
		for (size_t i = 0; i < size; i++)
			assert_int_equal((uint8_t)buf.data[i], dropped++);
		buf_drop(&buf, size);
	}
	assert_in_range(buf.capacity, 1, 4096);
}

#ifdef SANDBOXD_SANITIZE
TEST(the_sanitizer_sees_a_read_past_the_contents)
{
	autobuf struct buf buf = { 0 };

	memset(buf_reserve(&buf, 100), 0, 100);
	buf_commit(&buf, 3);
	assert_false(__asan_address_is_poisoned(buf.data + 2));
	assert_true(__asan_address_is_poisoned(buf.data + 3));
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_zeroed_buffer_is_empty_text),
		cmocka_unit_test(text_is_taken_from_the_first_byte_kept),
		cmocka_unit_test(a_queue_keeps_order_in_bounded_memory),
#ifdef SANDBOXD_SANITIZE
		cmocka_unit_test(the_sanitizer_sees_a_read_past_the_contents),
#endif
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
