/* Keeps the published schemas and the manual's examples in step with the code. */
#include "policy/ceiling.h"
#include "policy/explain.h"
#include "policy/grant.h"
#include "tests/unit/policy/fixture.h"

static json_object *load(const char *name)
{
	autofree char *path = xasprintf(POLICY_DOCS "/schema/%s-policy.schema.json", name);
	json_object *schema = NULL;
	struct error err;

	if (json_load(AT_FDCWD, path, MIB, &schema, &err) < 0)
		fail_msg("%s", err.message);
	return schema;
}

static json_object *at(json_object *schema, const char *pointer)
{
	json_object *value = NULL;

	if (json_pointer_get(schema, pointer, &value) < 0)
		fail_msg("the schema has no %s", pointer);
	return value;
}

static void assert_same_keys(json_object *schema, const struct json_key *keys)
{
	autostrv char **required = json_get_strv(schema, "required");
	json_object *properties = at(schema, "/properties");
	int count = 0;

	for (; keys->name; keys++, count++) {
		if (!json_get(properties, keys->name))
			fail_msg("the schema lacks %s", keys->name);
		assert_int_equal(strv_contains(required, keys->name), keys->required);
	}
	assert_int_equal(json_object_object_length(properties), count);
	assert_string_equal(json_text(at(schema, "/additionalProperties")), "false");
}

static void assert_number(json_object *schema, const char *pointer, int number)
{
	assert_int_equal(json_object_get_int(at(schema, pointer)), number);
}

TEST(launch_schema)
{
	autojson json_object *schema = load("launch");

	assert_same_keys(schema, launch_keys);
	assert_same_keys(at(schema, "/definitions/mount"), grant_keys);
	assert_same_keys(at(schema, "/definitions/volume"), launch_volume_keys);
	assert_number(schema, "/properties/version/const", LAUNCH_VERSION);
	assert_number(schema, "/properties/mounts/maxItems", LAUNCH_MAX_MOUNTS);
	assert_same_keys(at(schema, "/definitions/allow"), grant_allow_keys);
	assert_same_keys(at(schema, "/definitions/secret"), grant_secret_keys);
	assert_same_keys(at(schema, "/definitions/publish"), grant_publish_keys);
	assert_number(schema, "/properties/allow/maxItems", LAUNCH_MAX_ALLOWS);
	assert_number(schema, "/properties/secrets/maxItems", LAUNCH_MAX_SECRETS);
	assert_number(schema, "/properties/publish/maxItems", LAUNCH_MAX_PUBLISHED);
	assert_number(schema, "/properties/volumes/maxItems", LAUNCH_MAX_VOLUMES);
}

TEST(node_schema)
{
	autojson json_object *schema = load("node");

	assert_same_keys(schema, node_keys);
	assert_same_keys(at(schema, "/definitions/ceilings"), node_ceiling_keys);
	assert_same_keys(at(schema, "/properties/capacity"), capacity_keys);
	assert_same_keys(at(schema, "/properties/checkpoints"), node_checkpoints_keys);
	assert_number(schema, "/properties/checkpoints/properties/count/maximum",
		      NODE_MAX_CHECKPOINTS);
	assert_same_keys(at(schema, "/properties/start"), node_start_keys);
	assert_number(schema, "/properties/start/properties/templates/maximum", NODE_MAX_TEMPLATES);
	assert_number(schema, "/properties/start/properties/spares/maximum", NODE_MAX_SPARES);
	assert_same_keys(at(schema, "/properties/engines"), node_engine_keys);
	assert_same_keys(at(schema, "/properties/paths"), node_path_keys);
	assert_number(schema, "/properties/version/const", NODE_VERSION);
	assert_same_keys(at(schema, "/properties/network"), node_network_keys);
	assert_same_keys(at(schema, "/definitions/proxy"), node_proxy_keys);
	assert_same_keys(at(schema, "/properties/images"), node_image_keys);
	assert_number(schema, "/properties/images/properties/allowed/maxItems", NODE_MAX_IMAGES);
	assert_number(schema, "/definitions/hostList/maxItems", NODE_MAX_HOSTS);
	assert_number(schema, "/definitions/pathList/maxItems", NODE_MAX_PATHS);
}

TEST(every_ceiling_has_a_key)
{
	size_t count = 0;

	for (; node_ceiling_keys[count].name; count++) {
		assert_ptr_equal(ceiling_find(node_ceiling_keys[count].name),
				 &ceiling_table[count]);
		assert_int_equal(ceiling_table[count].offset, count * sizeof(uint64_t));
	}
	assert_int_equal(count * sizeof(uint64_t), sizeof(struct ceilings));
}

TEST(the_manuals_examples_load)
{
	static const char *const kinds[] = { "launch", "node" };
	autobuf struct buf page = { 0 };
	struct error err;

	assert_int_equal(file_read(AT_FDCWD, POLICY_DOCS "/policy.md", MIB, &page, &err), 0);

	const char *text = buf_text(&page);
	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		struct policy_check_request request = { .facts = &facts, .paths = paths };
		autojson json_object *report = NULL;

		text = strstr(text, "```jsonc") ?: "";
		request.bytes = text = strchrnul(text, '\n');
		request.length = strcspn(text, "`");
		assert_int_equal(policy_check(&request, &report, &err), 0);
		assert_string_equal(json_get_string(report, "kind", ""), kinds[i]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(launch_schema),
		cmocka_unit_test(node_schema),
		cmocka_unit_test(every_ceiling_has_a_key),
		cmocka_unit_test(the_manuals_examples_load),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
