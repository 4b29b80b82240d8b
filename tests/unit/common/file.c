#include <sys/stat.h>

#include "common/file.h"
#include "tests/unit/unit.h"

static char folder[] = "/tmp/sandboxd-file-XXXXXX";
static int dir = -1;

static int make_folder(UNUSED void **state)
{
	dir = mkdtemp(folder) ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	return dir < 0;
}

static int remove_folder(UNUSED void **state)
{
	close_fd(&dir);
	return file_remove_tree(AT_FDCWD, folder);
}

static void put(const char *path, const char *text)
{
	struct error err;

	assert_int_equal(file_replace(dir, path, text, strlen(text), FILE_DURABLE, &err), 0);
}

static void assert_holds(const char *path, const char *text)
{
	autobuf struct buf bytes = { 0 };
	struct error err;

	assert_int_equal(file_read(dir, path, strlen(text), &bytes, &err), 0);
	assert_string_equal(buf_text(&bytes), text);
}

static void make(const char *path)
{
	struct error err;
	autoclose int fd = file_make_folder(dir, path, 0700, &err);

	assert_true(fd >= 0);
}

TEST(replacing_gives_a_private_file)
{
	struct stat status;

	put("file", "a longer text");
	put("file", "short");
	assert_holds("file", "short");
	assert_int_equal(fstatat(dir, "file", &status, 0), 0);
	assert_int_equal(status.st_mode & 077, 0);
	assert_int_equal(file_printf(dir, "file", "%d", 12), 0);
	assert_holds("file", "12ort");
	assert_int_equal(file_printf(dir, "absent", "1"), -ENOENT);
}

TEST(a_failed_replace_leaves_no_draft)
{
	struct error err;

	make("drafts/taken");
	assert_int_equal(file_replace(dir, "drafts/taken", "x", 1, FILE_VOLATILE, &err), -EISDIR);

	autodir DIR *listing = file_list(dir, "drafts");
	assert_string_equal(file_next(listing)->d_name, "taken");
	assert_null(file_next(listing));
}

TEST(the_read_limit_is_exact)
{
	static const int sizes[] = { 1, 16383, 16384, 16385, 40000 };
	autobuf struct buf bytes = { 0 };
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
		autofree char *text = xasprintf("%*s", sizes[i], "x");

		put("sized", text);
		assert_holds("sized", text);
		assert_int_equal(file_read(dir, "sized", sizes[i] - 1, &bytes, &err), -EFBIG);
	}
	assert_int_equal(file_read(dir, "absent", 1, &bytes, &err), -ENOENT);
	assert_string_equal(err.message, "cannot read absent: no such file or directory");
}

TEST(removal_follows_no_link)
{
	make("tree/a//b/");
	make("kept");
	put("kept/file", "safe");
	assert_int_equal(symlinkat("../../kept", dir, "tree/a/link"), 0);
	assert_null(file_list(dir, "tree/a/link"));
	assert_int_equal(file_remove_tree(dir, "tree"), 0);
	assert_int_equal(faccessat(dir, "tree", F_OK, 0), -1);
	assert_int_equal(file_remove_tree(dir, "tree"), 0);
	assert_holds("kept/file", "safe");
}

TEST(a_file_is_not_a_folder)
{
	struct error err;

	put("plain", "");
	assert_int_equal(file_make_folder(dir, "plain/a", 0700, &err), -ENOTDIR);
	assert_int_equal(file_make_folder(dir, "", 0700, &err), -ENOENT);
}

TEST(pipes)
{
	char bytes[8];
	int ends[2];

	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	assert_int_equal(file_set_blocking(ends[0], false), 0);
	assert_int_equal(file_read_full(ends[0], bytes, sizeof bytes), -EAGAIN);
	assert_int_equal(file_write_all(ends[1], "abc", 3), 0);
	close_fd(&ends[1]);
	assert_int_equal(file_read_full(ends[0], bytes, sizeof bytes), 3);
	assert_memory_equal(bytes, "abc", 3);
	close_fd(&ends[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(replacing_gives_a_private_file),
		cmocka_unit_test(a_failed_replace_leaves_no_draft),
		cmocka_unit_test(the_read_limit_is_exact),
		cmocka_unit_test(removal_follows_no_link),
		cmocka_unit_test(a_file_is_not_a_folder),
		cmocka_unit_test(pipes),
	};

	return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
