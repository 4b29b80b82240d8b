/*
 * Conveniences over json-c. The getters take NULL for an object, and treat a value of the wrong
 * type as missing, so they suit documents that we wrote; json_check_keys vets the others first.
 */
#pragma once

#include <json-c/json.h>

#include "common/error.h"
#include "common/file.h"

#define JSON_MAX_DEPTH 32

void json_free(json_object **value);
#define autojson CLEANUP(json_free)

/* Visits each element of an array, or nothing if `array` is not one. */
#define JSON_FOREACH(item, array) for (struct json_cursor(item) = { array }; json_step(&(item));)

struct json_cursor {
	json_object *array;
	json_object *value; /* the element being visited */
	size_t next;
};

bool json_step(struct json_cursor *cursor);

/* Accepts one strict JSON object and nothing after it. Errors name the line. */
int json_parse(const char *text, size_t length, json_object **out, struct error *err);
/* For what a client sends: also refuses a key that is given twice, and json-c's own extensions. */
int json_parse_request(const char *text, size_t length, json_object **out, struct error *err);
int json_load(int dir, const char *path, size_t limit, json_object **out, struct error *err);
/* Also requires the "version" of a stored format to be the one that this release writes. */
int json_load_versioned(int dir, const char *path, size_t limit, int version, json_object **out,
			struct error *err);
int json_save(int dir, const char *path, json_object *value, enum file_durability durability,
	      struct error *err);

/* The text belongs to the value, and lasts until it is next printed or freed. */
const char *json_text(json_object *value);
const char *json_pretty(json_object *value);

json_object *json_get(json_object *object, const char *key);
const char *json_get_string(json_object *object, const char *key, const char *fallback);
int64_t json_get_int(json_object *object, const char *key, int64_t fallback);
bool json_get_bool(json_object *object, const char *key);
/* A copy of the strings in an array. */
char **json_get_strv(json_object *object, const char *key);
size_t json_length(json_object *array);

/* Takes over the value. A NULL value or string sets nothing. */
void json_set(json_object *object, const char *key, json_object *value);
void json_set_string(json_object *object, const char *key, const char *text);
void json_set_int(json_object *object, const char *key, int64_t number);
void json_set_bool(json_object *object, const char *key, bool flag);
void json_set_strv(json_object *object, const char *key, char *const *vector);
/* Shares a member of another object, if it has it. */
void json_copy(json_object *object, json_object *from, const char *key);
/* Adds an empty object or array under the key, and returns it. */
json_object *json_set_object(json_object *object, const char *key);
json_object *json_set_array(json_object *object, const char *key);

enum json_kind {
	JSON_STRING, /* with no NUL in it */
	JSON_INT,
	JSON_NUMBER,
	JSON_BOOL,
	JSON_OBJECT,
	JSON_STRINGS,
	JSON_INTS,
	JSON_OBJECTS,
	JSON_STRING_MAP,
	JSON_ANY,
};

/* A table of these ends with a NULL name. */
struct json_key {
	const char *name;
	enum json_kind kind;
	bool required;
};

enum json_unknown {
	JSON_REFUSE_UNKNOWN,
	JSON_IGNORE_UNKNOWN
};

/* Checks an object's keys and their types. A null counts as missing. */
int json_check_keys(json_object *object, const struct json_key *keys, enum json_unknown unknown,
		    struct error *err);

/* Errors as they cross a process boundary: {"code", "message", "hint", "retry"}. */
json_object *json_from_error(const struct error *err);
int json_to_error(json_object *object, struct error *err);
/* The HTTP status that goes with an error's code. */
unsigned json_error_status(const struct error *err);
