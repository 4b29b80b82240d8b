#include <sys/mman.h>

#include "daemon/audit/verify.h"
#include "tests/unit/daemon/log.h"

static struct key ours, theirs;

static void add(struct buf *log, struct chain_head *head, const char *text, int count)
{
	while (count-- > 0) {
		autojson json_object *entry = json_object_new_object();

		json_set_string(entry, "kind", "test");
		json_set_string(json_set_object(entry, "host"), "text", text);
		chain_append(head, json_text(entry), log);
	}
}

static void sign(struct buf *log, uint64_t first, struct chain_head last, const struct key *key)
{
	autojson json_object *head = head_sign(&(struct head){ first, last }, key);

	buf_printf(log, "%s\n", json_text(head));
}

static struct chain_head export(struct buf *log, const char *text, int count)
{
	struct chain_head head = chain_start();

	add(log, &head, text, count);
	sign(log, 1, head, &ours);
	return head;
}

static int verify(const char *text, size_t size, const struct chain_head *given, struct error *err)
{
	struct verification verification = { ours.public };
	autojson json_object *result = json_object_new_object();
	autoreader struct reader reader = READER_NEW;
	int fd = memfd_create("log", MFD_CLOEXEC);

	if (given)
		verification.heads[verification.head_count++] = (struct head){ 1, *given };
	assert_int_equal(pwrite(fd, text, size, 0), size);
	reader_open_stream(fd, "log", &reader);
	return verify_log(&verification, &reader, result, err);
}

#define assert_fault(log, given, words)                                                     \
	do {                                                                                \
		struct error err_;                                                          \
		assert_int_equal(verify((log).data, (log).length, given, &err_), -EBADMSG); \
		assert_contains(err_.message, words);                                       \
	} while (0)

TEST(a_record_is_one_line_whatever_it_quotes)
{
	autobuf struct buf log = { 0 };
	autojson json_object *record = NULL;
	struct chain_head head = chain_start(), found;
	struct chain_label label;
	struct error err;
	char prev[65];

	add(&log, &head, "\n\xff\",\"hash\":\"\",\"happened\":\"2000-01-01T00:00:00.000000Z", 1);
	assert_ptr_equal(memchr(log.data, '\n', log.length), log.data + log.length - 1);
	assert_int_equal(json_parse(log.data, log.length - 1, &record, &err), 0);
	assert_string_equal(json_get_string(record, "hash", ""), head.hash);
	assert_true(chain_read(log.data, log.length - 1, &found, prev));
	assert_int_equal(found.seq, 1);
	assert_int_equal(strspn(prev, "0"), 64);

	assert_true(chain_peek(log.data, log.length - 1, &label));
	assert_true(chain_text_is(label.kind, "test") && chain_text_is(label.sandbox, ""));
	assert_true(chain_text_is(label.happened, json_get_string(record, "time", "")));
}

TEST(long_and_empty_chains_verify)
{
	struct error err;

	for (int count = 0; count <= 5000; count += 5000) {
		autobuf struct buf log = { 0 };
		struct chain_head head = export(&log, "a", count);

		assert_int_equal(verify(log.data, log.length, &head, &err), 0);
	}
}

TEST(every_changed_byte_is_found)
{
	autobuf struct buf log = { 0 };
	struct error err;

	export(&log, "a", 3);
	for (size_t i = 0; i < log.length; i++) {
		log.data[i] ^= 1;
		if (verify(log.data, log.length, NULL, &err) == 0)
			fail_msg("byte %zu of %zu went unnoticed", i + 1, log.length);
		log.data[i] ^= 1;
	}
}

/* But for the last newline, without which nothing is missing. */
TEST(every_cut_is_found)
{
	autobuf struct buf log = { 0 };
	struct error err;

	export(&log, "a", 3);
	for (size_t cut = 1; cut < log.length; cut++) {
		assert_int_equal(verify(log.data, log.length - 1 - cut, NULL, &err), -EBADMSG);
		assert_int_equal(verify(log.data + cut, log.length - cut, NULL, &err), -EBADMSG);
	}
}

TEST(a_record_from_another_log_is_found)
{
	autobuf struct buf log = { 0 };
	autobuf struct buf other = { 0 };
	struct chain_head head = chain_start();

	export(&log, "a", 2);
	add(&other, &head, "b", 1);
	memcpy(log.data, other.data, other.length);
	assert_fault(log, NULL, "line 2: the record does not follow");
}

TEST(a_whole_new_chain_needs_the_key)
{
	autobuf struct buf real = { 0 };
	autobuf struct buf forged = { 0 };
	struct chain_head signed_head = export(&real, "a", 2), head = chain_start();

	add(&forged, &head, "b", 2);
	assert_fault(forged, NULL, "no signed head");
	assert_fault(forged, &signed_head, "rewritten");

	size_t unsigned_length = forged.length;
	sign(&forged, 1, head, &theirs);
	assert_fault(forged, NULL, "another key");
	forged.length = unsigned_length;
	sign(&forged, 1, signed_head, &ours);
	assert_fault(forged, NULL, "rewritten");
}

TEST(records_after_the_last_head_are_found)
{
	autobuf struct buf log = { 0 };
	struct chain_head head = export(&log, "a", 2);

	add(&log, &head, "forged", 1);
	assert_fault(log, NULL, "after record 2");
}

TEST(a_cut_to_an_earlier_head_needs_a_later_one_to_be_found)
{
	autobuf struct buf log = { 0 };
	struct chain_head head = export(&log, "a", 2);
	size_t earlier = log.length;
	struct error err;

	add(&log, &head, "a", 1);
	sign(&log, 3, head, &ours);
	assert_int_equal(verify(log.data, log.length, &head, &err), 0);
	log.length = earlier;
	assert_int_equal(verify(log.data, log.length, NULL, &err), 0);
	assert_fault(log, &head, "ends at record 2, and record 3 was signed");
}

TEST(a_log_starts_later_only_where_a_head_says_so)
{
	autobuf struct buf gone = { 0 };
	autobuf struct buf log = { 0 };
	struct chain_head too_old = export(&gone, "a", 1), head = too_old;
	struct error err;

	add(&gone, &head, "a", 1);
	struct chain_head last_gone = head;
	add(&log, &head, "a", 2);
	sign(&log, 2, head, &ours);
	assert_fault(log, NULL, "removed from the start");

	sign(&log, 3, head, &ours);
	assert_int_equal(verify(log.data, log.length, &last_gone, &err), 0);
	assert_fault(log, &too_old, "cannot be checked");
}

TEST(a_head_carries_nothing_unsigned)
{
	autojson json_object *object = head_sign(&(struct head){ 1, chain_start() }, &ours);
	struct error err;
	struct head head;

	assert_int_equal(head_read(object, &ours.public, &head, &err), 0);
	json_set_string(object, "name", "dev");
	assert_int_equal(head_read(object, &ours.public, &head, &err), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_record_is_one_line_whatever_it_quotes),
		cmocka_unit_test(long_and_empty_chains_verify),
		cmocka_unit_test(every_changed_byte_is_found),
		cmocka_unit_test(every_cut_is_found),
		cmocka_unit_test(a_record_from_another_log_is_found),
		cmocka_unit_test(a_whole_new_chain_needs_the_key),
		cmocka_unit_test(records_after_the_last_head_are_found),
		cmocka_unit_test(a_cut_to_an_earlier_head_needs_a_later_one_to_be_found),
		cmocka_unit_test(a_log_starts_later_only_where_a_head_says_so),
		cmocka_unit_test(a_head_carries_nothing_unsigned),
	};
	autolog struct log one = log_new();
	autolog struct log another = log_new();

	ours = one.tail.key;
	theirs = another.tail.key;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
