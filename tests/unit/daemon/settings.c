#include "daemon/audit/settings.h"
#include "tests/unit/unit.h"

static int read_text(const char *text, struct audit_settings *settings, struct error *err)
{
	int result = audit_settings_from_text(text, text ? strlen(text) : 0, settings, err);

	json_free(&settings->forward);
	return result;
}

static json_object *load_schema(void)
{
	json_object *schema = NULL;
	struct error err;

	assert_int_equal(
		json_load(AT_FDCWD, POLICY_DOCS "/schema/audit.schema.json", MIB, &schema, &err),
		0);
	return schema;
}

static void assert_listed(json_object *schema, const struct json_key *keys)
{
	int count = 0;

	for (; keys[count].name; count++)
		assert_non_null(json_get(json_get(schema, "properties"), keys[count].name));
	assert_int_equal(json_object_object_length(json_get(schema, "properties")), count);
}

TEST(the_schema_has_the_keys_and_the_defaults)
{
	autojson json_object *schema = load_schema();
	autojson json_object *spelled_out = json_object_new_object();
	json_object *properties = json_get(schema, "properties");
	struct audit_settings stated, shipped;
	struct error err;

	assert_listed(schema, audit_settings_keys);
	assert_listed(json_get(json_get(properties, "forward"), "items"), audit_target_keys);
	json_object_object_foreach(properties, key, value)
		json_set_string(spelled_out, key, json_get_string(value, "default", NULL));
	assert_int_equal(read_text(json_text(spelled_out), &stated, &err), 0);
	assert_int_equal(read_text(NULL, &shipped, &err), 0);
	assert_memory_equal(&stated, &shipped, sizeof stated);
}

TEST(the_manuals_example_loads)
{
	autobuf struct buf page = { 0 };
	struct audit_settings settings;
	struct error err;

	assert_int_equal(file_read(AT_FDCWD, POLICY_DOCS "/audit.md", MIB, &page, &err), 0);

	const char *text = strchrnul(strstr(buf_text(&page), "```jsonc") ?: "", '\n');
	autofree char *example = xstrndup(text, strcspn(text, "`"));
	assert_int_equal(read_text(example, &settings, &err), 0);
	assert_int_equal(settings.max_age_ms, UINT64_C(400) * 86400000);
}

TEST(a_mistake_is_named_and_removes_nothing)
{
	static const char *const cases[][2] = {
		{ "{\"max_size\": \"10\"}", "max_size: \"10\" is not a size" },
		{ "{\"max_size\": \"0B\"}", "too small" },
		{ "{\"max_age\": \"0s\"}", "too small" },
		{ "{\"max_age\": \"1d\",\n\"min_age\": \"2d\"}", "line 2: min_age" },
		{ "{\"max_age\": \"1s\", \"maxsize\": \"1G\"}", "maxsize" },
		{ "{\"version\": 2}", "version" },
		{ "{\"forward\": [{}]}", "url" },
		{ "{\"forward\": [{\"url\": \"logs.example.com\"}]}", "not a place" },
		{ "{\"forward\": [{\"url\": \"file:///etc/passwd\"}]}", "not a place" },
		{ "{\"forward\": [{\"url\": \"udp://a/b\"}]}", "not a place" },
		{ "{\"forward\": [{\"url\": \"https://me:secret@a\"}]}", "a password" },
		{ "{\"forward\": [{\"url\": \"tcp://a\", \"send\": \"head\"}]}", "\"heads\"" },
		{ "{\"forward\": [{\"url\": \"tcp://a\", \"ca_file\": \"/ca\"}]}", "no use" },
		{ "{\"forward\": [{\"url\": \"http://a\", \"token_file\": \"t\"}]}", "absolute" },
		{ "{\"forward\": [{\"url\": \"tcp://a\"}, {\"url\": \"tcp://a\"}]}", "twice" },
	};
	struct audit_settings settings;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_true(read_text(cases[i][0], &settings, &err) < 0);
		assert_contains(err.message, cases[i][1]);
		assert_true(settings.rotate_size && !settings.max_size && !settings.max_age_ms);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_schema_has_the_keys_and_the_defaults),
		cmocka_unit_test(the_manuals_example_loads),
		cmocka_unit_test(a_mistake_is_named_and_removes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
