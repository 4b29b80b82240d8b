#include "tests/unit/unit.h"

#include "common/strv.h"
#include "images/spec.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define WITH(rest) "{base: 'sha256:" HEX "', " rest "}"
#define FILE_WITH(rest) WITH("files: [{target: '/a', " rest "}]")

static json_object *spec_of(const char *text, size_t length)
{
	json_object *spec = NULL;
	struct error err;

	if (spec_from_text(text, length, &spec, &err) < 0)
		fail_msg("%s", err.message);
	return spec;
}

static json_object *at(json_object *object, const char *pointer)
{
	json_object *value = NULL;

	if (json_pointer_get(object, pointer, &value) < 0)
		fail_msg("there is no %s", pointer);
	return value;
}

TEST(values_get_one_spelling)
{
	static const char text[] = WITH(
		"downloads: [{url: 'https://a/b', target: '/b', mode: '755', owner: '7', sha256: "
		"'0123456789ABCDEF0123456789abcdef0123456789abcdef0123456789abcdef'}], commands: "
		"['a b', ['c']]");
	autojson json_object *spec = spec_of(text, strlen(text));

	assert_string_equal(json_object_get_string(at(spec, "/downloads/0/sha256")), "sha256:" HEX);
	assert_int_equal(json_object_get_int(at(spec, "/downloads/0/mode")), 0755);
	assert_int_equal(json_object_get_int(at(spec, "/downloads/0/gid")), 7);
	assert_string_equal(json_text(at(spec, "/commands")),
			    "[[\"/bin/sh\",\"-ec\",\"a b\"],[\"c\"]]");
	assert_int_equal(json_get_int(spec, "timestamp", 0), SPEC_DEFAULT_TIME);
}

TEST(bad_specs)
{
	static const char *const cases[][2] = {
		{ "{}", "would be empty" },
		{ "FROM debian", "line 1" },
		{ "{version: 2}", "newer" },
		{ "{base: 'debian:12'}", "not pinned" },
		{ WITH("\ncommand: []"), "line 2: unknown key" },
		{ WITH("commands: 'make'"), "expected a list" },
		{ WITH("commands: [[]]"), "a command is" },
		{ WITH("commands: [['a', 1]]"), "a command is" },
		{ WITH("sandbox: {mounts: ['/:/host']}"), "unknown key" },
		{ WITH("sandbox: {allow: ['GET https://a.example/b']}"), "HTTP rule" },
		{ WITH("sandbox: {memory: 5}"), "no unit" },
		{ WITH("env: {'A=B': ''}"), "variable's name" },
		{ WITH("workdir: 'app'"), "absolute" },
		{ WITH("stop_signal: 'HALT'"), "not a signal" },
		{ WITH("timestamp: -1"), "out of range" },
		{ WITH("keep: {program: 'curl'}"), "absolute" },
		{ WITH("keep: {program: '/a', paths: ['/a/../b']}"), "absolute" },
		{ WITH("kernel: 'tiny'"), "not a kernel" },
		{ WITH("kernel: {source: 'vmlinux'}"), "sha256" },
		{ WITH("kernel: {sha256: '" HEX "'}"), "exactly one" },
		{ WITH("downloads: [{url: 'file:///a', sha256: '" HEX "', target: '/a'}]"),
		  "HTTP URL" },
		{ WITH("downloads: [{url: 'http://a', sha256: 'abc', target: '/a'}]"), "SHA-256" },
		{ FILE_WITH("source: 'a', text: 'b'"), "exactly one" },
		{ FILE_WITH("source: '/etc/passwd'"), "not inside" },
		{ FILE_WITH("source: 'a/../../b'"), "not inside" },
		{ FILE_WITH("text: '', mode: 755"), "must be a string" },
		{ FILE_WITH("text: '', mode: '0855'"), "not a mode" },
		{ FILE_WITH("text: '', owner: 'nobody'"), "UID" },
		{ FILE_WITH("text: '', owner: '4294967295'"), "UID" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		json_object *spec = NULL;
		struct error err;

		if (spec_from_text(cases[i][0], strlen(cases[i][0]), &spec, &err) == 0)
			fail_msg("accepted: %s", cases[i][0]);
		assert_contains(err.message, cases[i][1]);
	}
}

TEST(the_schema_is_in_step)
{
	static const struct {
		const char *pointer;
		const struct json_key *keys;
	} parts[] = {
		{ "", spec_keys },
		{ "/properties/files/items", spec_file_keys },
		{ "/properties/downloads/items", spec_download_keys },
		{ "/properties/sandbox", spec_sandbox_keys },
		{ "/properties/keep", spec_keep_keys },
		{ "/definitions/ownKernel", spec_kernel_keys },
	};
	autojson json_object *schema = NULL;
	struct error err;

	assert_int_equal(json_load(AT_FDCWD, POLICY_DOCS "/schema/image-spec.schema.json", MIB,
				   &schema, &err),
			 0);
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		json_object *part = at(schema, parts[i].pointer);
		autostrv char **required = json_get_strv(part, "required");
		int count = 0;

		for (const struct json_key *key = parts[i].keys; key->name; key++, count++) {
			assert_non_null(json_get(json_get(part, "properties"), key->name));
			assert_int_equal(strv_contains(required, key->name), key->required);
		}
		assert_int_equal(json_object_object_length(json_get(part, "properties")), count);
	}
	assert_int_equal(json_object_get_int(at(schema, "/properties/files/maxItems")),
			 SPEC_MAX_FILES);
	assert_int_equal(json_object_get_int(at(schema, "/properties/downloads/maxItems")),
			 SPEC_MAX_DOWNLOADS);
	assert_int_equal(json_object_get_int(at(schema, "/properties/commands/maxItems")),
			 SPEC_MAX_COMMANDS);
}

TEST(the_manuals_examples_load)
{
	autobuf struct buf page = { 0 };
	struct error err;
	size_t count = 0;

	assert_int_equal(file_read(AT_FDCWD, POLICY_DOCS "/building.md", MIB, &page, &err), 0);
	for (const char *text = buf_text(&page); (text = strstr(text, "```json\n")); count++) {
		text += strlen("```json\n");
		json_object_put(spec_of(text, strcspn(text, "`")));
	}
	assert_true(count >= 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_get_one_spelling),
		cmocka_unit_test(bad_specs),
		cmocka_unit_test(the_schema_is_in_step),
		cmocka_unit_test(the_manuals_examples_load),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
