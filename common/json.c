#include "common/json.h"

#include <limits.h>

#include "common/strv.h"

void json_free(json_object **value)
{
	json_object_put(take(*value));
}

static size_t line_at(const char *text, size_t offset)
{
	size_t line = 1;

	for (size_t i = 0; i < offset; i++)
		line += text[i] == '\n';
	return line;
}

int json_parse(const char *text, size_t length, json_object **out, struct error *err)
{
	if (length == 0 || length > INT_MAX)
		return error_set(err, EINVAL, "expected a JSON object, found %zu bytes", length);

	json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
	if (!tokener)
		abort();
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
	autojson json_object *value = json_tokener_parse_ex(tokener, text, (int)length);
	enum json_tokener_error fault = json_tokener_get_error(tokener);
	size_t end = MIN(json_tokener_get_parse_end(tokener), length);
	json_tokener_free(tokener);

	if (fault == json_tokener_error_depth)
		return error_set(err, EINVAL, "line %zu: nested deeper than the limit of %d levels",
				 line_at(text, end), JSON_MAX_DEPTH);
	if (fault != json_tokener_success || end != length)
		return error_set(err, EINVAL, "line %zu: not valid JSON: %s", line_at(text, end),
				 fault == json_tokener_continue  ? "it ends too early"
				 : fault == json_tokener_success ? "text follows the value"
								 : json_tokener_error_desc(fault));
	if (!json_object_is_type(value, json_type_object))
		return error_set(err, EINVAL, "expected a JSON object");
	*out = take(value);
	return 0;
}

int json_load(int dir, const char *path, size_t limit, json_object **out, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (file_read(dir, path, limit, &text, err) < 0)
		return -err->code;
	if (json_parse(text.data, text.length, out, err) < 0)
		return error_wrap(err, "%s", path);
	return 0;
}

int json_load_versioned(int dir, const char *path, size_t limit, int version, json_object **out,
			struct error *err)
{
	autojson json_object *value = NULL;

	if (json_load(dir, path, limit, &value, err) < 0)
		return -err->code;

	long long found = json_get_int(value, "version", 0);
	if (found != version) {
		error_set(err, EPROTONOSUPPORT,
			  "%s has format version %lld, and this release reads %d", path, found,
			  version);
		return error_hint(err, "use the release that wrote it, or a later one");
	}
	*out = take(value);
	return 0;
}

int json_save(int dir, const char *path, json_object *value, enum file_durability durability,
	      struct error *err)
{
	autofree char *text = xasprintf("%s\n", json_pretty(value));

	return file_replace(dir, path, text, strlen(text), durability, err);
}

const char *json_text(json_object *value)
{
	return json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
}

const char *json_pretty(json_object *value)
{
	return json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE |
							     JSON_C_TO_STRING_PRETTY |
							     JSON_C_TO_STRING_SPACED);
}

json_object *json_get(json_object *object, const char *key)
{
	json_object *value = NULL;

	json_object_object_get_ex(object, key, &value);
	return value;
}

const char *json_get_string(json_object *object, const char *key, const char *fallback)
{
	json_object *value = json_get(object, key);

	return json_object_is_type(value, json_type_string) ? json_object_get_string(value)
							    : fallback;
}

int64_t json_get_int(json_object *object, const char *key, int64_t fallback)
{
	json_object *value = json_get(object, key);

	return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : fallback;
}

bool json_get_bool(json_object *object, const char *key)
{
	json_object *value = json_get(object, key);

	return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

char **json_get_strv(json_object *object, const char *key)
{
	json_object *array = json_get(object, key);
	size_t count = 0;

	if (json_length(array) == 0)
		return NULL;

	char **vector = xcalloc(json_length(array) + 1, sizeof(char *));
	JSON_FOREACH(item, array)
		if (json_object_is_type(item.value, json_type_string))
			vector[count++] = xstrdup(json_object_get_string(item.value));
	return vector;
}

size_t json_length(json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

bool json_step(struct json_cursor *cursor)
{
	if (cursor->next >= json_length(cursor->array))
		return false;
	cursor->value = json_object_array_get_idx(cursor->array, cursor->next++);
	return true;
}

void json_set(json_object *object, const char *key, json_object *value)
{
	if (value && json_object_object_add(object, key, value) < 0)
		abort();
}

void json_set_string(json_object *object, const char *key, const char *text)
{
	if (text)
		json_set(object, key, json_object_new_string(text));
}

void json_set_int(json_object *object, const char *key, int64_t number)
{
	json_set(object, key, json_object_new_int64(number));
}

void json_set_bool(json_object *object, const char *key, bool flag)
{
	json_set(object, key, json_object_new_boolean(flag));
}

void json_set_strv(json_object *object, const char *key, char *const *vector)
{
	json_object *array = json_set_array(object, key);

	STRV_FOREACH(item, vector)
		json_object_array_add(array, json_object_new_string(*item));
}

void json_copy(json_object *object, json_object *from, const char *key)
{
	json_set(object, key, json_object_get(json_get(from, key)));
}

json_object *json_set_object(json_object *object, const char *key)
{
	json_object *child = json_object_new_object();

	json_set(object, key, child);
	return child;
}

json_object *json_set_array(json_object *object, const char *key)
{
	json_object *child = json_object_new_array();

	json_set(object, key, child);
	return child;
}
