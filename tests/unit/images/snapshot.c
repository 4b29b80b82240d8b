#include "tests/unit/images/fixture.h"

#include "images/snapshot.h"

static struct error err;

static void take_snapshot(const char *into)
{
	autofree char *request = xasprintf(
		"{\"cache\": \"cache\", \"source\": \"project\", \"into\": \"%s\"}", into);

	run_job("snapshot", request);
}

static void assert_bytes(const struct snapshot *snapshot, const char *path, uint64_t offset,
			 const char *expected, size_t size)
{
	struct snapshot_entry entry;
	char data[16];

	assert_true(snapshot_find(snapshot, path, &entry));
	assert_int_equal(snapshot_read(snapshot, &entry, offset, data, size, &err), 0);
	assert_memory_equal(data, expected, size);
	assert_int_equal(snapshot_read(snapshot, &entry, entry.size, data, 1, &err), -EINVAL);
}

TEST(entries_are_listed_found_and_read)
{
	static const char *const paths[] = { "a", "a/z", "a.txt", "empty", "link", "sparse" };
	CLEANUP(snapshot_close) struct snapshot *snapshot = NULL;
	struct snapshot_entry entry;

	shell("mkdir -p project/a && cd project && echo old >a/z && echo text >a.txt && : >empty"
	      " && ln -s a/z link && truncate -s 2M sparse && printf end >>sparse");
	take_snapshot("first");
	shell("echo new >project/a/z");
	take_snapshot("second");
	assert_int_equal(snapshot_open("second", &snapshot, &err), 0);
	shell("rm -r project cache first second");

	assert_int_equal(snapshot_count(snapshot), ARRAY_LEN(paths));
	for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
		assert_string_equal(snapshot_at(snapshot, i).path, paths[i]);
		assert_true(snapshot_find(snapshot, paths[i], &entry));
		assert_int_equal(entry.index, i);
	}
	assert_true(S_ISDIR(snapshot_at(snapshot, 0).mode));
	assert_false(snapshot_find(snapshot, "a/y", &entry));
	assert_bytes(snapshot, "a/z", 0, "new\n", 4);
	assert_bytes(snapshot, "a.txt", 1, "ext", 3);
	assert_bytes(snapshot, "empty", 0, "", 0);
	assert_bytes(snapshot, "link", 0, "a/z", 3);
	assert_bytes(snapshot, "sparse", 2 * MIB - 2, "\0\0end", 5);
}

TEST(sharing_data_does_not_hash_it_again)
{
	struct snapshot *snapshot = NULL;

	shell("mkdir project && yes | head -c 4194304 >project/file");
	take_snapshot("first");
	assert_true(open_and_close("first", SNAPSHOT_IMAGE) < MIB);
	shell("rm -r first");

	uint64_t before = bytes_read();
	take_snapshot("second");
	take_snapshot("third");
	open_and_close("second", SNAPSHOT_IMAGE);
	assert_true(bytes_read() - before < 4 * MIB);

	shell("printf X | dd of=$(echo third/blobs/*.layer) conv=notrunc status=none");
	assert_int_equal(snapshot_open("second", &snapshot, &err), -EBADMSG);
}

/* As whoever writes an exported checkpoint can: the edited catalog gets its right digest. */
static int open_forged(const char *edit)
{
	CLEANUP(snapshot_close) struct snapshot *snapshot = NULL;
	autofree char *command = xasprintf(
		"rm -rf forged && cp -r first forged && cd forged/blobs && old=$(echo *.catalog)"
		" && LC_ALL=C sed '%s' $old >new && new=$(sha256sum new | cut -c-64).catalog && "
		"rm $old && mv new $new && sed -i s/$old/$new/ ../names/*.json",
		edit);

	shell(command);
	return snapshot_open("forged", &snapshot, &err);
}

TEST(a_forged_catalog_is_refused)
{
	static const char *const edits[] = {
		"s|dir/file|../../xx|", "s|dir/file|dir/../x|", "s|dir/file|/etc/xxx|",
		"s|dir/file|lnk/file|", "s|dir/file|die/file|", "s|target|tar\\x00et|",
	};

	shell("mkdir -p project/dir && echo text >project/dir/file && ln -s target project/lnk");
	take_snapshot("first");
	assert_int_equal(open_forged("s|dir/file|dir/fill|"), 0);
	for (size_t i = 0; i < ARRAY_LEN(edits); i++) {
		assert_int_equal(open_forged(edits[i]), -EBADMSG);
		assert_non_null(strstr(err.message, "catalog is damaged at entry"));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_FOLDER(entries_are_listed_found_and_read),
		IN_FOLDER(sharing_data_does_not_hash_it_again),
		IN_FOLDER(a_forged_catalog_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
