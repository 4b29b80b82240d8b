/* What json-c lets through even when strict, and what two readers could take differently. */
#include "common/json.h"

struct scan {
	const char *text, *at, *end;
	json_object *keys[JSON_MAX_DEPTH + 1]; /* those seen in each open object */
	size_t depth;
};

static void scan_free(struct scan *scan)
{
	while (scan->depth > 0)
		json_free(&scan->keys[scan->depth--]);
}

static int skip_string(struct scan *scan, struct error *err)
{
	for (scan->at++; scan->at < scan->end && *scan->at != '"'; scan->at++) {
		if ((uint8_t)*scan->at < ' ')
			return error_set(err, EINVAL, "a string holds a raw control character");
		scan->at += *scan->at == '\\';
	}
	scan->at++;
	return 0;
}

static int note_key(struct scan *scan, const char *quoted, size_t length, struct error *err)
{
	autofree char *copy = xstrndup(quoted, length);
	autojson json_object *key = strchr(copy, '\\')
					    ? json_tokener_parse(copy)
					    : json_object_new_string_len(copy + 1, (int)length - 2);
	const char *name = json_object_get_string(key);

	if (!name || strlen(name) != (size_t)json_object_get_string_len(key))
		return error_set(err, EINVAL, "the key %.80s holds a NUL", copy);
	if (json_get(scan->keys[scan->depth], name))
		return error_set(err, EINVAL, "the key %.80s is given twice", copy);
	json_set_bool(scan->keys[scan->depth], name, true);
	return 0;
}

/* The text has parsed, so its brackets match, and a colon follows a key. */
static int check(struct scan *scan, struct error *err)
{
	const char *string = scan->at, *string_end = scan->at;

	while (scan->at < scan->end) {
		const char c = *scan->at;

		if (c == '"') {
			string = scan->at;
			if (skip_string(scan, err) < 0)
				return -EINVAL;
			string_end = scan->at;
			continue;
		}
		if (!c || !strchr("{}[]:, \t\r\n0123456789+-.Etrufalsen", c))
			return error_set(err, EINVAL, "not valid JSON: unexpected character");
		if (c == ':' && note_key(scan, string, string_end - string, err) < 0)
			return -EINVAL;
		if (c == '{')
			scan->keys[++scan->depth] = json_object_new_object();
		else if (c == '}')
			json_free(&scan->keys[scan->depth--]);
		scan->at++;
	}
	return 0;
}

int json_parse_request(const char *text, size_t length, json_object **out, struct error *err)
{
	CLEANUP(scan_free) struct scan scan = { text, text, text + length };
	autojson json_object *value = NULL;
	size_t line = 1;

	if (json_parse(text, length, &value, err) < 0)
		return -err->code;
	if (check(&scan, err) == 0) {
		*out = take(value);
		return 0;
	}
	for (const char *c = text; c < scan.at; c++)
		line += *c == '\n';
	return error_wrap(err, "line %zu", line);
}
