#include "common/json.h"
#include "common/text.h"

static const struct {
	const char *description;
	json_type type, element;
} kinds[] = {
	[JSON_STRING] = { "a string with no NUL in it", json_type_string },
	[JSON_INT] = { "a whole number", json_type_int },
	[JSON_NUMBER] = { "a number", json_type_double },
	[JSON_BOOL] = { "true or false", json_type_boolean },
	[JSON_OBJECT] = { "an object", json_type_object },
	[JSON_STRINGS] = { "an array of strings with no NUL in them", json_type_array,
			   json_type_string },
	[JSON_INTS] = { "an array of whole numbers", json_type_array, json_type_int },
	[JSON_OBJECTS] = { "an array of objects", json_type_array, json_type_object },
	[JSON_STRING_MAP] = { "an object of strings", json_type_object, json_type_string },
};

static bool has_type(json_object *value, json_type type)
{
	if (!json_object_is_type(value, type))
		return type == json_type_double && json_object_is_type(value, json_type_int);
	return type != json_type_string ||
	       strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value);
}

static bool has_kind(json_object *value, enum json_kind kind)
{
	if (kind == JSON_ANY)
		return true;
	if (!has_type(value, kinds[kind].type))
		return false;
	JSON_FOREACH(item, value)
		if (!has_type(item.value, kinds[kind].element))
			return false;
	if (kind == JSON_STRING_MAP) {
		json_object_iter entry;

		json_object_object_foreachC(value, entry) {
			if (!has_type(entry.val, json_type_string))
				return false;
		}
	}
	return true;
}

static int check_known(const char *name, const struct json_key *keys, struct error *err)
{
	const char *nearest = NULL;
	size_t distance = 3;

	for (const struct json_key *key = keys; key->name; key++) {
		if (streq(key->name, name))
			return 0;
		if (text_distance(key->name, name) < distance) {
			distance = text_distance(key->name, name);
			nearest = key->name;
		}
	}
	error_set(err, EINVAL, "unknown key \"%s\"", name);
	return nearest ? error_hint(err, "did you mean \"%s\"?", nearest) : -EINVAL;
}

int json_check_keys(json_object *object, const struct json_key *keys, enum json_unknown unknown,
		    struct error *err)
{
	if (object && !json_object_is_type(object, json_type_object))
		return error_set(err, EINVAL, "expected an object");

	if (object && unknown == JSON_REFUSE_UNKNOWN) {
		json_object_iter entry;

		json_object_object_foreachC(object, entry) {
			if (check_known(entry.key, keys, err) < 0)
				return -EINVAL;
		}
	}
	for (const struct json_key *key = keys; key->name; key++) {
		json_object *value = json_get(object, key->name);

		if (!value && key->required)
			return error_set(err, EINVAL, "\"%s\" is missing", key->name);
		if (value && !has_kind(value, key->kind))
			return error_set(err, EINVAL, "\"%s\" must be %s", key->name,
					 kinds[key->kind].description);
	}
	return 0;
}
