#include "daemon/audit/queue.h"
#include "tests/unit/unit.h"

TEST(lanes_take_turns_and_keep_their_order)
{
	static const char *const lanes[] = { "a", "a", "a", "a", "b", "c", "c" };
	static const size_t order[] = { 0, 4, 5, 1, 6, 2, 3 };
	struct queued items[ARRAY_LEN(lanes)];
	struct queue queue = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(lanes); i++)
		queue_add(&queue, lanes[i], &items[i]);
	for (size_t i = 0; i < ARRAY_LEN(order); i++)
		assert_ptr_equal(queue_take(&queue), &items[order[i]]);
	assert_true(queue_is_empty(&queue));
	assert_null(queue_take(&queue));
}

TEST(a_newcomer_waits_for_one_record_of_a_flood)
{
	static struct queued flood[1000], newcomer;
	struct queue queue = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(flood); i++)
		queue_add(&queue, "flood", &flood[i]);
	for (size_t i = 0; i < ARRAY_LEN(flood); i++) {
		queue_add(&queue, "quiet", &newcomer);
		assert_ptr_equal(queue_take(&queue), &flood[i]);
		assert_ptr_equal(queue_take(&queue), &newcomer);
	}
	assert_true(queue_is_empty(&queue));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lanes_take_turns_and_keep_their_order),
		cmocka_unit_test(a_newcomer_waits_for_one_record_of_a_flood),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
