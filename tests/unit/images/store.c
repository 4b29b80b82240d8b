#include "tests/unit/images/fixture.h"

#include <sys/wait.h>

#include "images/stamp.h"

#define ABC "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define LONGER_THAN_A_TICK 30000 /* microseconds */

static struct error err;

static void import(const char *name)
{
	autofree char *request =
		xasprintf("{\"store\": \"store\", \"source\": \"root\", \"name\": \"%s\"}", name);

	shell("test -d root || { mkdir root && yes | head -c 1048576 >root/file; }");
	run_job("import", request);
}

TEST(digests_are_sha256)
{
	struct digest digest = digest_of("abc", 3);

	assert_string_equal(digest.text, ABC);
	assert_true(digest_parse(ABC, &digest));
	assert_false(digest_parse(ABC "0", &digest));
	assert_false(digest_parse(&ABC[1], &digest));
	assert_false(digest_parse("sha256:../x", &digest));
}

TEST(a_missing_store_is_empty)
{
	autojson json_object *list = NULL;
	struct image image;

	assert_int_equal(store_list("store", &list, &err), 0);
	assert_string_equal(json_text(list), "[]");
	assert_int_equal(store_recover("store", &err), 0);
	assert_int_equal(store_remove("store", "a", &err), -ENOENT);
	assert_int_equal(image_open("store", "a", &image, &err), -ENOENT);
	assert_string_equal(err.message, "there is no image a");
}

TEST(files_last_as_long_as_a_name_or_a_descriptor)
{
	autojson json_object *list = NULL;
	autojson json_object *entry = NULL;
	struct image image;
	char data[2];

	import("team/b:1");
	import("a");
	assert_int_equal(store_list("store", &list, &err), 0);
	assert_int_equal(json_length(list), 2);
	assert_string_equal(json_get_string(json_object_array_get_idx(list, 1), "name", ""),
			    "team/b:1");
	assert_int_equal(store_inspect("store", "a:latest", &entry, &err), 0);

	const char *digest = json_get_string(entry, "digest", "");
	assert_int_equal(store_remove("store", "a:latest", &err), 0);
	assert_int_equal(image_open("store", digest, &image, &err), 0);
	assert_string_equal(image.digest.text, digest);
	assert_int_equal(image.extent_count, 2);
	assert_int_equal(image.extents[1].size, MIB);

	assert_int_equal(store_remove("store", "team/b:1", &err), 0);
	assert_int_equal(count_files("store/*/*"), 0);
	assert_int_equal(pread(image.extents[1].fd, data, 2, 0), 2);
	assert_memory_equal(data, "y\n", 2);
	image_close(&image);
	assert_int_equal(image_open("store", digest, &image, &err), -ENOENT);
}

TEST(only_a_changed_file_is_hashed_again)
{
	import("a");
	assert_true(open_and_close("store", "a") < 64 * KIB);
	usleep(LONGER_THAN_A_TICK);
	shell("chmod 400 store/blobs/*.layer");
	usleep(LONGER_THAN_A_TICK);
	assert_true(open_and_close("store", "a") > MIB);
	assert_true(open_and_close("store", "a") < 64 * KIB);
}

TEST(damage_is_named_and_repaired)
{
	static const char *const kinds[] = { ".layer", ".erofs", ".json" };
	static const char *const harms[] = {
		"printf X | dd of=$f conv=notrunc status=none",
		"sleep 0.03; printf X | dd of=$f conv=notrunc status=none; touch -d @0 $f",
		"truncate -s 9 $f",
		"rm $f",
	};
	struct image image;

	import("a");
	for (size_t i = 0; i < ARRAY_LEN(kinds) * ARRAY_LEN(harms); i++) {
		const char *kind = kinds[i % ARRAY_LEN(kinds)];
		autofree char *command = xasprintf("f=$(echo store/blobs/*%s); %s", kind,
						   harms[i / ARRAY_LEN(kinds)]);

		shell(command);
		assert_int_equal(image_open("store", "a", &image, &err), -EBADMSG);
		assert_contains(err.message, kind);
		import("a");
		open_and_close("store", "a");
	}
}

TEST(recovery_removes_only_strays)
{
	import("a");
	size_t count = count_files("store/*/*");

	shell("cd store; touch blobs/incoming stamps/0.layer names/b.json.7.new names/empty.json");
	assert_int_equal(store_recover("store", &err), 0);
	assert_int_equal(count_files("store/*/*"), count);
	assert_true(open_and_close("store", "a") < 64 * KIB);
}

TEST(recovery_distrusts_what_was_not_synced)
{
	import("a");
	assert_int_equal(store_remove("store", "a", &err), 0);
	run_job("import", "{\"store\": \"store\", \"source\": \"root\", \"name\": \"a\", "
			  "\"durable\": false}");
	assert_true(open_and_close("store", "a") < 64 * KIB);
	assert_int_equal(store_recover("store", &err), 0);
	assert_true(open_and_close("store", "a") > MIB);
}

TEST(a_newer_record_is_refused_and_keeps_its_files)
{
	autojson json_object *list = NULL;
	struct image image;

	import("a");
	shell("sed -i 's/\"version\": 1/\"version\": 2/' store/names/a.json");
	assert_int_equal(image_open("store", "a", &image, &err), -EPROTONOSUPPORT);
	assert_int_equal(store_recover("store", &err), -EPROTONOSUPPORT);
	assert_int_equal(count_files("store/blobs/*"), 3);
	assert_int_equal(store_list("store", &list, &err), 0);
	assert_contains(json_text(list), "format version 2");
	assert_contains(json_text(list), "\"code\":\"unsupported\"");
}

TEST(opening_never_meets_half_an_image)
{
	struct image image;
	int status;

	import("a");
	pid_t child = fork();
	if (child == 0) {
		for (int i = 0; i < 10; i++) {
			if (store_remove("store", "a", &err) < 0)
				_exit(1);
			import("a");
		}
		_exit(0);
	}
	while (waitpid(child, &status, WNOHANG) == 0) {
		if (image_open("store", "a", &image, &err) < 0)
			assert_string_equal(err.message, "there is no image a");
		image_close(&image);
		usleep(100);
	}
	assert_int_equal(status, 0);
}

TEST(a_file_outside_the_store_is_verified)
{
	struct digest digest = digest_of("abc", 3);
	autoclose int file = open("kernel", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	/* Quick enough for both writes to fall in one tick of the clock. */
	for (int i = 0; i < 50; i++) {
		assert_int_equal(pwrite(file, "abc", 3, 0), 3);
		if (i == 0)
			usleep(LONGER_THAN_A_TICK);
		assert_int_equal(close(store_open_verified("store", "kernel", &digest, &err)), 0);
		assert_int_equal(pwrite(file, "abd", 3, 0), 3);
		assert_int_equal(store_open_verified("store", "kernel", &digest, &err), -EBADMSG);
	}
	assert_contains(err.message, "kernel is damaged");
	assert_int_equal(store_recover("store", &err), 0);
	assert_int_equal(count_files("store/stamps/*"), 1);
}

TEST(a_time_is_settled_once_its_tick_is_over)
{
	static const struct {
		struct timespec changed, now;
		bool settled;
	} cases[] = {
		{ { 9, 123 }, { 9, 123 }, false },
		{ { 9, 123 }, { 9, 4000123 }, true },
		{ { 9, 0 }, { 10, 500 }, false },
		{ { 9, 0 }, { 11, 500 }, true },
		{ { 99, 123 }, { 9, 123 }, false },
		{ { INT64_MIN, 1 }, { 9, 1 }, true },
		{ { 9, 10000000 }, { 9, 14000000 }, false },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		assert_int_equal(stamp_is_settled(cases[i].changed, cases[i].now),
				 cases[i].settled);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(digests_are_sha256),
		cmocka_unit_test(a_time_is_settled_once_its_tick_is_over),
		IN_FOLDER(a_missing_store_is_empty),
		IN_FOLDER(files_last_as_long_as_a_name_or_a_descriptor),
		IN_FOLDER(only_a_changed_file_is_hashed_again),
		IN_FOLDER(damage_is_named_and_repaired),
		IN_FOLDER(recovery_removes_only_strays),
		IN_FOLDER(recovery_distrusts_what_was_not_synced),
		IN_FOLDER(a_newer_record_is_refused_and_keeps_its_files),
		IN_FOLDER(opening_never_meets_half_an_image),
		IN_FOLDER(a_file_outside_the_store_is_verified),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
