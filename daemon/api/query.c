#include "daemon/api/query.h"

#include "common/strv.h"

/* Gives the character that follows the name, or -1. */
static int find(const char *taken, const char *name)
{
	for (const char *word = taken; *word; word += strspn(word, "?* ")) {
		const size_t length = strcspn(word, "?* ");

		if (length == strlen(name) && !memcmp(word, name, length))
			return word[length];
		word += length;
	}
	return -1;
}

static int refuse_unknown(const char *taken, const char *name, struct error *err)
{
	autobuf struct buf names = { 0 };

	for (const char *c = taken; *c; c++)
		if (!strchr("?*", *c))
			buf_printf(&names, *c == ' ' ? ",%c" : "%c", *c);
	error_set(err, EINVAL, "the query has an unknown parameter \"%.80s\"", name);
	return error_hint(err, "this route takes: %s", *taken ? buf_text(&names) : "none");
}

int query_add(json_object *query, const char *taken, const char *name, const char *value,
	      struct error *err)
{
	static const char *const flags[] = { "", "1", "true", "0", "false", NULL };
	const int mark = find(taken ?: "", name);

	if (!*name && !value)
		return 0;
	value = value ?: "";
	if (mark < 0)
		return refuse_unknown(taken ?: "", name, err);
	if (mark == '?' && !strv_contains((char *const *)flags, value))
		return error_set(err, EINVAL, "\"%s\" takes 1, true, 0 or false", name);
	if (mark == '*')
		json_object_array_add(json_get(query, name) ?: json_set_array(query, name),
				      json_object_new_string(value));
	else if (json_get(query, name))
		return error_set(err, EINVAL, "the query gives \"%s\" twice", name);
	else
		json_set_string(query, name, value);
	return 0;
}
