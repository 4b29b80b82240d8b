#include <sys/mman.h>

#include "daemon/audit/reader.h"
#include "tests/unit/unit.h"

static struct chain_head fill(struct buf *log, const char *name, int count)
{
	struct chain_head head = chain_start();

	while (count-- > 0) {
		autojson json_object *entry = json_object_new_object();

		json_set_string(entry, "name", name);
		chain_append(&head, entry, log);
	}
	return head;
}

static int verify(const char *text, size_t size, struct chain_head head, struct error *err)
{
	autoclose int fd = memfd_create("log", MFD_CLOEXEC);
	autofree char *path = xasprintf("/proc/self/fd/%d", fd);

	assert_int_equal(file_write_all(fd, text, size), 0);
	return audit_verify(&(struct audit_extent){ path, size, head }, err);
}

TEST(a_record_is_one_line_whatever_it_quotes)
{
	autobuf struct buf log = { 0 };
	autojson json_object *record = NULL;
	struct chain_head head = fill(&log, "\n\xff\",\"hash\":\"", 1), found;
	struct error err;
	char prev[65];

	assert_ptr_equal(memchr(log.data, '\n', log.length), log.data + log.length - 1);
	assert_int_equal(json_parse(log.data, log.length - 1, &record, &err), 0);
	assert_string_equal(json_get_string(record, "hash", ""), head.hash);
	assert_true(chain_read(log.data, log.length - 1, &found, prev));
	assert_int_equal(found.seq, 1);
	assert_int_equal(strspn(prev, "0"), 64);
}

TEST(a_long_chain_verifies)
{
	autobuf struct buf log = { 0 };
	struct chain_head head = fill(&log, "a", 5000);
	struct error err;

	assert_int_equal(verify(log.data, log.length, head, &err), 0);
	assert_int_equal(verify("", 0, chain_start(), &err), 0);
}

TEST(every_changed_byte_is_found)
{
	autobuf struct buf log = { 0 };
	struct chain_head head = fill(&log, "a", 3);
	struct error err;

	for (size_t i = 0; i < log.length; i++) {
		log.data[i] ^= 1;
		if (verify(log.data, log.length, head, &err) != -EBADMSG)
			fail_msg("byte %zu of %zu went unnoticed", i + 1, log.length);
		log.data[i] ^= 1;
	}
}

TEST(every_cut_is_found)
{
	autobuf struct buf log = { 0 };
	struct chain_head head = fill(&log, "a", 3);
	struct error err;

	for (size_t cut = 1; cut <= log.length; cut++) {
		assert_int_equal(verify(log.data, log.length - cut, head, &err), -EBADMSG);
		assert_int_equal(verify(log.data + cut, log.length - cut, head, &err), -EBADMSG);
	}
}

TEST(a_record_from_another_log_is_found)
{
	autobuf struct buf ours = { 0 };
	autobuf struct buf theirs = { 0 };
	struct chain_head head = fill(&ours, "a", 2);
	struct error err;

	fill(&theirs, "b", 1);
	memcpy(ours.data, theirs.data, theirs.length);
	assert_int_equal(verify(ours.data, ours.length, head, &err), -EBADMSG);
	assert_contains(err.message, "line 2: the record does not follow");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_record_is_one_line_whatever_it_quotes),
		cmocka_unit_test(a_long_chain_verifies),
		cmocka_unit_test(every_changed_byte_is_found),
		cmocka_unit_test(every_cut_is_found),
		cmocka_unit_test(a_record_from_another_log_is_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
