#include "daemon/audit/select.h"
#include "tests/unit/daemon/log.h"

static const struct audit_settings one_file = { .rotate_size = GIB };

static void overwrite(const struct log *log, uint64_t offset, const void *bytes, size_t size)
{
	assert_int_equal(pwrite(log->tail.fd, bytes, size, (off_t)offset), size);
}

TEST(any_record_is_found_in_any_file)
{
	const struct audit_settings settings = { .rotate_size = 300 * KIB };
	autolog struct log log = log_new();
	autoreader struct reader reader = READER_NEW;
	struct chain_label label;
	struct error err;

	for (int i = 0; i < 4000; i++)
		log_add(&log, &settings, "test", "a");
	assert_int_equal(reader_open(log.tail.folder, LOG_END, &reader, &err), 0);
	assert_true(reader.file_count > 2);
	for (uint64_t seq = 1; seq <= 4000; seq++) {
		assert_int_equal(reader_approach(&reader, seq, &err), 0);
		assert_int_equal(
			select_next(&reader, &(struct selection){ .after = seq - 1 }, &err), 1);
		assert_true(chain_peek(reader.line, reader.length, &label));
		assert_int_equal(label.seq, seq);
		assert_true(reader.number < 500);
	}
}

TEST(what_follows_the_head_is_replayed)
{
	autolog struct log log = log_new();
	struct error err;

	log_add(&log, &small_files, "launch", "ended");
	log_add(&log, &small_files, "launch", "old");
	log_sign(&log);
	for (int i = 0; i < 50; i++)
		log_add(&log, &small_files, "test", "old");
	log_add(&log, &small_files, "exit", "ended");
	log_add(&log, &small_files, "launch", "new");

	struct tail before = log.tail;
	assert_int_equal(log_reopen(&log, &err), 0);
	assert_string_equal(log.tail.head.last.hash, before.head.last.hash);
	assert_memory_equal(&log.tail.end, &before.end, sizeof before.end);
	assert_string_equal(json_text(log.tail.running), "{\"old\":\"old\",\"new\":\"new\"}");
}

TEST(a_crash_just_after_rotating_leaves_an_empty_file)
{
	autolog struct log log = log_new();
	struct tail_room room;
	struct error err;

	while (log.tail.end.offset < small_files.rotate_size)
		log_add(&log, &small_files, "test", "a");
	log_sign(&log);
	assert_int_equal(tail_make_room(&log.tail, &small_files, &room, &err), 0);
	tail_use_room(&log.tail, &room);

	assert_int_equal(log_reopen(&log, &err), 0);
	assert_int_equal(log.tail.end.file, log.tail.head.last.seq + 1);
	log_add(&log, &small_files, "test", "a");
	assert_int_equal(log_reopen(&log, &err), 0);
}

TEST(a_batch_with_a_hole_in_it_is_cut_off)
{
	autolog struct log log = log_new();
	struct error err;

	log_add(&log, &one_file, "test", "a");
	log_sign(&log);
	log_add(&log, &one_file, "test", "a");
	uint64_t acknowledged = log.tail.end.offset;
	for (int i = 0; i < 10; i++)
		log_add(&log, &one_file, "test", "a");
	uint64_t written = log.tail.end.offset;
	overwrite(&log, acknowledged + 100, (char[512]){ 0 }, 512);

	assert_int_equal(log_reopen(&log, &err), 0);
	assert_int_equal(log.tail.head.last.seq, 2);
	assert_int_equal(log.tail.unfinished_bytes, written - acknowledged);
	assert_int_equal(tail_check(&log.tail, &err), 0);
}

TEST(nothing_that_was_signed_is_taken_for_unfinished)
{
	autolog struct log log = log_new();
	struct error err;

	log_add(&log, &one_file, "test", "a");
	log_sign(&log);
	assert_int_equal(ftruncate(log.tail.fd, (off_t)log.tail.end.offset - 1), 0);
	assert_int_equal(tail_check(&log.tail, &err), -EBADMSG);
	assert_int_equal(log_reopen(&log, &err), -EBADMSG);
	assert_contains(err.message, "record 1 was signed");
}

TEST(an_edit_after_the_head_is_never_signed)
{
	autolog struct log log = log_new();
	struct error err;

	log_add(&log, &one_file, "test", "a");
	log_add(&log, &one_file, "test", "a");
	overwrite(&log, 30, "x", 1);
	assert_int_equal(log_reopen(&log, &err), -EBADMSG);
	assert_contains(err.message, "damaged after record 0");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_record_is_found_in_any_file),
		cmocka_unit_test(what_follows_the_head_is_replayed),
		cmocka_unit_test(a_crash_just_after_rotating_leaves_an_empty_file),
		cmocka_unit_test(a_batch_with_a_hole_in_it_is_cut_off),
		cmocka_unit_test(nothing_that_was_signed_is_taken_for_unfinished),
		cmocka_unit_test(an_edit_after_the_head_is_never_signed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
