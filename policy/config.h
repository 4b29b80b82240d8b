/*
 * Reads JSON as people write and save it, into json-c values that know their line; json-c's own
 * parser can report neither a key's line nor a duplicate key. It trusts nothing in the bytes. The
 * checks also take values from json-c's parser, and then leave the line out.
 */
#pragma once

#include "common/json.h"

#define CONFIG_MAX_BYTES (4 * MIB)
#define CONFIG_MAX_DEPTH 16
/* Bounds memory, as json-c spends a kilobyte on "{}". It is six for each allow grant. */
#define CONFIG_MAX_VALUES 64000

/* Accepts one object. */
int config_parse(const char *bytes, size_t length, json_object **out, struct error *err);

/* Refuses an unknown key, a missing one, or a value of the wrong type. A null counts as missing. */
int config_check_keys(json_object *object, const struct json_key *keys, struct error *err);
/* A document that names no version has the present one. */
int config_check_version(json_object *object, int version, struct error *err);
/* Like json_get, but the value must be a list if it is there. */
int config_get_list(json_object *object, const char *key, json_object **list, struct error *err);
/* A string with no NUL in it, or NULL. */
const char *config_string(json_object *value);

/* These two say, in front of a filled error, where its cause is, and return its code negated. */
int config_blame_key(json_object *object, const char *key, struct error *err);
int config_blame_item(const struct json_cursor *item, struct error *err);

/* Lines count from 1; 0 is unknown. A member is found by its key, an element by its index. */
size_t config_line(json_object *value);
size_t config_key_line(json_object *object, const char *key);
size_t config_item_line(json_object *array, size_t index);

/* The rest is shared by the loader's own files. */

/* Gives UTF-8 with "\n" for line ends and no NUL, or bytes of an unknown 8-bit encoding. */
int config_decode(const char *bytes, size_t length, struct buf *text, struct error *err);
void config_set_line(json_object *container, size_t line);
/* Notes the line of a member; or, with a NULL key, of the array's last element. */
void config_set_member_line(json_object *container, const char *key, size_t line);
/* Reads the quoted string at *cursor, and moves past it. */
int config_read_string(const char **cursor, struct buf *out, struct error *err);
/* Leaves `count` alone if the key is missing. */
int config_read_count(json_object *section, const char *key, int least, int most, uint64_t *count,
		      struct error *err);
