#include "tests/unit/unit.h"

#include "runtime/http/secret.h"
#include "runtime/http/websocket.h"

static const struct swaps none;

static int make_swaps(void **state)
{
	struct swaps *swaps = xcalloc(1, sizeof *swaps);

	swaps_add(swaps, "key", "<1>");
	swaps_add(swaps, "key-two", "<2>");
	swaps_add(swaps, "twofold", "<3>");
	swaps_add(swaps, "abab", "<4>");
	*state = swaps;
	return 0;
}

static int free_swaps(void **state)
{
	swaps_free(*state);
	free(*state);
	return 0;
}

/* Bit i of `cuts` ends a piece after byte i. */
static void check_cuts(const struct swaps *swaps, const char *text, const char *wanted,
		       enum redact_hold hold, unsigned cuts)
{
	CLEANUP(redact_free) struct redactor redactor = { { &none, swaps } };
	autobuf struct buf out = { 0 };
	size_t start = 0, length = strlen(text);

	for (size_t end = 1; end < length; end++) {
		if (cuts >> (end - 1) & 1) {
			redact_piece(&redactor, text + start, end - start, hold, &out);
			start = end;
		}
	}
	redact_piece(&redactor, text + start, length - start, REDACT_HOLD_NOTHING, &out);
	assert_string_equal(buf_text(&out), wanted);
}

static void every_way_to_cut_gives_one_result(void **state)
{
	static const char *const cases[][2] = {
		{ "nothing here", "nothing here" },     { "kkeykey ke", "k<1><1> ke" },
		{ "key\nke\ny key", "<1>\nke\ny <1>" }, { "key-two.", "<2>." },
		{ "key-tw key", "<1>-tw <1>" },         { "key-twofold!", "<2><3>!" },
		{ "aababababa", "a<4><4><4>a" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		for (unsigned cuts = 0; cuts < 1U << (strlen(cases[i][0]) - 1); cuts++) {
			check_cuts(*state, cases[i][0], cases[i][1], REDACT_HOLD_LINE, cuts);
			check_cuts(*state, cases[i][0], cases[i][1], REDACT_HOLD_FIXED, cuts);
		}
	}
}

/* Feeds the frames `step` bytes at a time. */
static int relay(const struct swaps *swaps, const char *frames, size_t length, size_t step,
		 struct buf *out)
{
	CLEANUP(redact_free) struct redactor redactor = { { swaps, &none } };
	struct websocket socket = { 0 };

	for (size_t at = 0; at < length; at += step)
		if (websocket_redact(&socket, &redactor, frames + at, MIN(step, length - at), out))
			return -1;
	return 0;
}

static void frames_may_arrive_a_byte_at_a_time(void **state)
{
	static const char frames[] = "\x01\x02ke\x89\x03key\x00\x00\x80\x7e\x00\x01y\x82\x00";
	static const char wanted[] = "\x89\x03<1>\x81\x03<1>\x82\x00";

	for (size_t step = 1; step < sizeof frames; step++) {
		autobuf struct buf out = { 0 };

		assert_int_equal(relay(*state, frames, sizeof frames - 1, step, &out), 0);
		assert_int_equal(out.length, sizeof wanted - 1);
		assert_memory_equal(out.data, wanted, out.length);
	}
}

static void long_frames_keep_their_lengths(void **state)
{
	static const struct {
		const char *head;
		size_t head_length, length;
	} cases[] = { { "\x82\x7d", 2, 125 },
		      { "\x82\x7e\x00\x7e", 4, 126 },
		      { "\x82\x7f\0\0\0\0\0\x01\0\0", 10, 65536 } };

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		size_t size = cases[i].head_length + cases[i].length;
		autofree char *frame = xcalloc(size, 1);
		autobuf struct buf out = { 0 };

		memcpy(frame, cases[i].head, cases[i].head_length);
		assert_int_equal(relay(*state, frame, size, size, &out), 0);
		assert_int_equal(out.length, size);
		assert_memory_equal(out.data, frame, size);
	}
}

static void frames_that_could_hide_a_secret_are_refused(void **state)
{
	/* Compressed, masked, a stray continuation, an interrupted message, and two bad controls */
	static const char frames[][5] = { "\xc1\x00",         "\x81\x80", "\x80\x00",
					  "\x01\x00\x81\x00", "\x09\x00", "\x89\x7e\x00\x7e" };

	for (size_t i = 0; i < ARRAY_LEN(frames); i++) {
		autobuf struct buf out = { 0 };

		assert_int_equal(relay(*state, frames[i], i == 3 || i == 5 ? 4 : 2, 1, &out), -1);
		assert_int_equal(out.length, 0);
	}
}

static void credentials_that_are_not_canonical_are_left_alone(void **state UNUSED)
{
	/* "u:MARK", then the same after a NUL, and with a stray digit */
	static const char *const cases[][2] = { { "basic  dTpNQVJL", "Basic dTp2YWx1ZQ==" },
						{ "Basic AHU6TUFSSw==", "Basic AHU6TUFSSw==" },
						{ "Basic dTpNQVJLA", "Basic dTpNQVJLA" },
						{ "Basic MARK", "Basic value" },
						{ "Basic ", "Basic " } };
	CLEANUP(swaps_free) struct swaps made = { 0 };

	secret_set(1, "MARK", "value");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		autofree char *with = secret_insert(cases[i][0], 2, &made);
		autofree char *without = secret_insert(cases[i][0], 1, &made);

		assert_string_equal(with, cases[i][1]);
		assert_string_equal(without, cases[i][0]);
		assert_int_equal(secret_find(cases[i][0]), streq(with, without) ? 0 : 2);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_way_to_cut_gives_one_result),
		cmocka_unit_test(frames_may_arrive_a_byte_at_a_time),
		cmocka_unit_test(long_frames_keep_their_lengths),
		cmocka_unit_test(frames_that_could_hide_a_secret_are_refused),
		cmocka_unit_test(credentials_that_are_not_canonical_are_left_alone),
	};

	return cmocka_run_group_tests(tests, make_swaps, free_swaps);
}
