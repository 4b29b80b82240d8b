#include <sys/eventfd.h>

#include "common/loop.h"
#include "tests/unit/unit.h"

static struct timer timers[4];
static struct watch watches[2];
static char order[8];
static int calls;

static void note(struct timer *timer)
{
	order[strlen(order)] = (char)('0' + (timer - timers));
}

static void again(struct timer *timer)
{
	loop_after(timer, 0, again);
}

static void close_both(struct watch *watch UNUSED, uint32_t events)
{
	assert_int_equal(events, EPOLLIN);
	calls++;
	loop_close(&watches[0]);
	loop_close(&watches[1]);
}

TEST(timers_fire_once_in_order_and_never_early)
{
	uint64_t start = loop_now();

	loop_after(&timers[0], 0, note);
	loop_after(&timers[1], 0, note);
	loop_after(&timers[2], 0, note);
	loop_after(&timers[3], 1, note);
	loop_after(&timers[0], 20, note);
	loop_cancel(&timers[2]);
	loop_cancel(&timers[2]);
	while (timers[0].active)
		loop_step();
	assert_string_equal(order, "130");
	assert_true(loop_now() - start >= 20);
}

TEST(a_closed_watch_gets_no_event_that_was_in_hand)
{
	calls = 0;
	for (size_t i = 0; i < ARRAY_LEN(watches); i++)
		assert_int_equal(loop_watch(&watches[i], eventfd(1, 0), EPOLLIN, close_both), 0);
	loop_step();
	assert_int_equal(calls, 1);
}

TEST(a_busy_timer_starves_nothing)
{
	calls = 0;
	loop_after(&timers[0], 0, again);
	loop_after(&timers[1], 5, note);
	assert_int_equal(loop_watch(&watches[0], eventfd(1, 0), EPOLLIN, close_both), 0);
	while (timers[1].active)
		loop_step();
	loop_cancel(&timers[0]);
	assert_int_equal(calls, 1);
}

TEST(a_bad_descriptor_is_not_watched)
{
	assert_int_equal(loop_watch(&watches[0], -1, EPOLLIN, close_both), -EBADF);
	assert_false(watches[0].active);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_once_in_order_and_never_early),
		cmocka_unit_test(a_closed_watch_gets_no_event_that_was_in_hand),
		cmocka_unit_test(a_busy_timer_starves_nothing),
		cmocka_unit_test(a_bad_descriptor_is_not_watched),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
