#include "common/parcel.h"
#include "tests/unit/unit.h"

struct sample {
	enum parcel_kind kind;
	const char *path, *data;
};

static struct error err;

/* Spells the format out, so that it can hold what the writer refuses. */
static void add_record(struct buf *out, enum parcel_kind kind, const char *path, uint64_t size)
{
	buf_add(out, (uint16_t[]){ kind, 0644 }, 4);
	buf_add(out, &(uint32_t){ strlen(path) }, 4);
	buf_add(out, (uint64_t[]){ size, 0 }, 16);
	buf_add_text(out, path);
}

static struct buf make(const struct sample *sample)
{
	struct buf out = { 0 };

	buf_add(&out, "sbparcel\1\0\0\0", 12);
	for (; sample->kind; sample++) {
		add_record(&out, sample->kind, sample->path, strlen(sample->data ?: ""));
		buf_add_text(&out, sample->data ?: "");
	}
	add_record(&out, PARCEL_END, "", 0);
	return out;
}

#define MAKE(...) make((const struct sample[]){ __VA_ARGS__, { 0 } })

/* Returns how many entries it read, or the error. */
static int read_all(const struct buf *bytes, size_t length, uint64_t limit)
{
	autofile FILE *in = fmemopen(bytes->data, length, "r"), *sink = fopen("/dev/null", "w");
	struct parcel_reader reader = { .in = in, .limit = limit };
	struct parcel_entry entry;
	int more;

	while ((more = parcel_next(&reader, &entry, &err)) > 0)
		if (parcel_copy(&reader, sink, &err) < 0)
			return -err.code;
	return more ?: (int)reader.entries;
}

static int read_once(struct buf bytes)
{
	int result = read_all(&bytes, bytes.length, MIB);

	buf_free(&bytes);
	return result;
}

static struct buf good(void)
{
	return MAKE({ PARCEL_FOLDER, "a" }, { PARCEL_REPLACE, "a/b" },
		    { PARCEL_FILE, "a/b/c", "text" }, { PARCEL_LINK, "a/d", "b/c" },
		    { PARCEL_DELETE, "a.x" }, { PARCEL_SPECIAL, "z" });
}

TEST(every_truncation_is_seen)
{
	autobuf struct buf bytes = good();

	assert_int_equal(read_all(&bytes, bytes.length, MIB), 6);
	for (size_t length = 1; length < bytes.length; length++)
		assert_int_equal(read_all(&bytes, length, MIB), -EBADMSG);
}

TEST(no_damaged_byte_yields_an_unsafe_path)
{
	for (size_t at = 0, length = 1; at < length; at++) {
		autobuf struct buf bytes = good();

		length = bytes.length;
		for (int value = 0; value < 256; value++) {
			bytes.data[at] = (char)value;

			autofile FILE *in = fmemopen(bytes.data, bytes.length, "r");
			struct parcel_reader reader = { .in = in, .limit = MIB };
			struct parcel_entry entry;
			while (parcel_next(&reader, &entry, &err) > 0) {
				autofree char *framed = xasprintf("/%s/", entry.path);

				assert_false(strstr(framed, "//") || strstr(framed, "/./") ||
					     strstr(framed, "/../"));
			}
		}
	}
}

TEST(unsafe_paths_are_refused)
{
	const char *paths[] = { "", "/a", "..", ".", "a/..", "a/../b", "a/", "a//b", "a/./b" };

	for (size_t i = 0; i < ARRAY_LEN(paths); i++)
		assert_int_equal(read_once(MAKE({ PARCEL_FOLDER, "a" }, { PARCEL_FILE, paths[i] })),
				 -EBADMSG);
	assert_int_equal(read_once(MAKE({ PARCEL_FILE, "..." }, { PARCEL_FILE, "..a" })), 2);
}

TEST(an_entry_needs_its_folder_and_its_place)
{
	const struct sample cases[][4] = {
		{ { PARCEL_FILE, "a/b" } },
		{ { PARCEL_LINK, "a", "/etc" }, { PARCEL_FILE, "a/b" } },
		{ { PARCEL_DELETE, "a" }, { PARCEL_FILE, "a/b" } },
		{ { PARCEL_FOLDER, "a" }, { PARCEL_FILE, "ab/c" } },
		{ { PARCEL_FOLDER, "a" }, { PARCEL_FILE, "a/b/c" } },
		{ { PARCEL_FOLDER, "a" }, { PARCEL_LINK, "a", "/etc" } },
		{ { PARCEL_FOLDER, "a" }, { PARCEL_FILE, "b" }, { PARCEL_FILE, "a/c" } },
		{ { PARCEL_FOLDER, "a", "data" } },
		{ { PARCEL_LINK, "a" } },
		{ { PARCEL_END + 1, "a" } },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		assert_int_equal(read_once(make(cases[i])), -EBADMSG);
}

TEST(limits_hold)
{
	autobuf struct buf bytes = good(), deep = make(&(struct sample){ 0 }), path = { 0 };
	autofree char *long_name = xasprintf("%0256d", 0);

	assert_int_equal(read_all(&bytes, bytes.length, 7), 6);
	assert_int_equal(read_all(&bytes, bytes.length, 6), -EFBIG);
	assert_int_equal(read_once(MAKE({ PARCEL_FILE, long_name })), -EBADMSG);

	bytes.length -= 24;
	add_record(&bytes, PARCEL_FILE, "zz", UINT64_MAX - 2);
	assert_int_equal(read_all(&bytes, bytes.length, UINT64_MAX), -EFBIG);

	deep.length -= 24;
	for (int depth = 0; depth <= PARCEL_MAX_DEPTH; depth++) {
		buf_add_text(&path, depth ? "/d" : "d");
		add_record(&deep, PARCEL_FOLDER, buf_text(&path), 0);
	}
	assert_int_equal(read_all(&deep, deep.length, MIB), -ENAMETOOLONG);
}

TEST(a_newer_version_is_refused)
{
	struct buf bytes = good();

	bytes.data[8] = 2;
	assert_int_equal(read_once(bytes), -ENOTSUP);
	assert_contains(err.message, "version 2");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_truncation_is_seen),
		cmocka_unit_test(no_damaged_byte_yields_an_unsafe_path),
		cmocka_unit_test(unsafe_paths_are_refused),
		cmocka_unit_test(an_entry_needs_its_folder_and_its_place),
		cmocka_unit_test(limits_hold),
		cmocka_unit_test(a_newer_version_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
