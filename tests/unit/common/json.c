#include "common/json.h"
#include "common/strv.h"
#include "tests/unit/unit.h"

static json_object *parse(const char *text)
{
	json_object *object = NULL;
	struct error err;

	assert_int_equal(json_parse(text, strlen(text), &object, &err), 0);
	return object;
}

TEST(only_one_whole_object_parses)
{
	static const char *const rows[][2] = {
		{ "", "0 bytes" },
		{ "[]", "expected a JSON object" },
		{ "{\n\"a\":", "line 2: not valid JSON: it ends too early" },
		{ "{}\n{}", "line 2" },
		{ "{\"a\":1,}", "not valid JSON" },
		{ "{\"a\":[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "limit of 32" },
	};
	json_object *object = NULL;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_int_equal(json_parse(rows[i][0], strlen(rows[i][0]), &object, &err),
				 -EINVAL);
		assert_contains(err.message, rows[i][1]);
	}
	assert_int_equal(json_parse("{}\0x", 4, &object, &err), -EINVAL);
	assert_null(object);
}

TEST(getters_treat_the_wrong_type_as_missing)
{
	autojson json_object *object = parse("{\"s\":\"1\",\"n\":1,\"v\":[\"a\",2,\"b\"]}\n");
	autostrv char **vector = json_get_strv(object, "v");

	assert_string_equal(json_get_string(object, "s", "none"), "1");
	assert_string_equal(json_get_string(object, "n", "none"), "none");
	assert_int_equal(json_get_int(object, "s", 7), 7);
	assert_int_equal(json_get_int(NULL, "n", 7), 7);
	assert_false(json_get_bool(object, "n"));
	assert_int_equal(json_length(object), 0);
	assert_int_equal(strv_length(vector), 2);
}

TEST(setters)
{
	autojson json_object *object = json_object_new_object();

	json_set_string(object, "absent", NULL);
	json_set_string(object, "path", "/a");
	json_set_bool(json_set_object(object, "o"), "b", true);
	json_set_strv(object, "v", NULL);
	assert_string_equal(json_text(object), "{\"path\":\"/a\",\"o\":{\"b\":true},\"v\":[]}");
}

TEST(keys_are_checked)
{
	static const struct json_key keys[] = {
		{ "name", JSON_STRING, true },
		{ "share", JSON_NUMBER },
		{ "args", JSON_STRINGS },
		{ "labels", JSON_STRING_MAP },
		{ NULL },
	};
	static const char *const rows[][2] = {
		{ "{\"name\":null}", "\"name\" is missing" },
		{ "{\"name\":\"a\\u0000b\"}", "no NUL" },
		{ "{\"name\":\"a\",\"args\":[\"a\",null]}", "\"args\" must be" },
		{ "{\"name\":\"a\",\"labels\":{\"a\":1}}", "\"labels\" must be" },
		{ "{\"nmae\":\"a\"}", "unknown key \"nmae\"" },
	};
	autojson json_object *good = parse("{\"name\":\"a\",\"share\":1,\"other\":2}");
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		autojson json_object *object = parse(rows[i][0]);

		assert_int_equal(json_check_keys(object, keys, JSON_REFUSE_UNKNOWN, &err), -EINVAL);
		assert_contains(err.message, rows[i][1]);
	}
	assert_string_equal(err.hint, "did you mean \"name\"?");
	assert_int_equal(json_check_keys(good, keys, JSON_IGNORE_UNKNOWN, &err), 0);
}

TEST(errors_cross_a_process_boundary)
{
	struct error err, back;

	error_set(&err, EACCES, "no \xff");
	error_hint(&err, "ask");

	autojson json_object *object = json_from_error(&err);
	assert_int_equal(json_error_status(&err), 403);
	assert_int_equal(json_to_error(object, &back), -EPERM);
	assert_string_equal(back.message, "no \\xff");
	assert_string_equal(back.hint, "ask");
	assert_int_equal(json_to_error(NULL, &back), -EIO);
}

TEST(a_stored_format_of_another_version_is_refused)
{
	char path[] = "/tmp/sandboxd-json-XXXXXX";
	autoclose int fd = mkstemp(path);
	autojson json_object *saved = parse("{\"version\":2}");
	autojson json_object *loaded = NULL;
	struct error err;

	assert_true(fd >= 0);
	assert_int_equal(json_save(AT_FDCWD, path, saved, FILE_VOLATILE, &err), 0);
	assert_int_equal(json_load_versioned(AT_FDCWD, path, KIB, 1, &loaded, &err),
			 -EPROTONOSUPPORT);
	assert_int_equal(json_load_versioned(AT_FDCWD, path, KIB, 2, &loaded, &err), 0);
	assert_true(json_object_equal(saved, loaded));
	unlink(path);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_one_whole_object_parses),
		cmocka_unit_test(getters_treat_the_wrong_type_as_missing),
		cmocka_unit_test(setters),
		cmocka_unit_test(keys_are_checked),
		cmocka_unit_test(errors_cross_a_process_boundary),
		cmocka_unit_test(a_stored_format_of_another_version_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
