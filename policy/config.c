#include "policy/config.h"

#include <ctype.h>

#include "common/text.h"

/*
 * Hangs from each object and array. Members' lines are kept here because a null has no value to
 * hang one from, and json-c uses the user data of a number for its spelling.
 */
struct origin {
	size_t line;
	json_object *members; /* the same keys or indexes, with lines for values */
};

static void free_origin(UNUSED json_object *container, void *data)
{
	struct origin *origin = data;

	json_object_put(origin->members);
	free(origin);
}

static struct origin *origin_of(json_object *value)
{
	if (json_object_is_type(value, json_type_object) ||
	    json_object_is_type(value, json_type_array))
		return json_object_get_userdata(value);
	return NULL;
}

void config_set_line(json_object *container, size_t line)
{
	struct origin *origin = xcalloc(1, sizeof *origin);

	origin->line = line;
	origin->members = json_object_is_type(container, json_type_array)
				  ? json_object_new_array()
				  : json_object_new_object();
	json_object_set_userdata(container, origin, free_origin);
}

void config_set_member_line(json_object *container, const char *key, size_t line)
{
	const struct origin *origin = json_object_get_userdata(container);

	if (key)
		json_set_int(origin->members, key, line);
	else
		json_object_array_add(origin->members, json_object_new_int64(line));
}

size_t config_line(json_object *value)
{
	const struct origin *origin = origin_of(value);

	return origin ? origin->line : 0;
}

size_t config_key_line(json_object *object, const char *key)
{
	const struct origin *origin = origin_of(object);

	return origin ? json_get_int(origin->members, key, origin->line) : 0;
}

size_t config_item_line(json_object *array, size_t index)
{
	const struct origin *origin = origin_of(array);

	if (!origin || index >= json_length(origin->members))
		return 0;
	return json_object_get_int64(json_object_array_get_idx(origin->members, index));
}

static int blame_line(size_t line, struct error *err)
{
	return line ? error_wrap(err, "line %zu", line) : error_result(-err->code);
}

int config_blame_key(json_object *object, const char *key, struct error *err)
{
	error_wrap(err, "%s", key);
	return blame_line(config_key_line(object, key), err);
}

int config_blame_item(const struct json_cursor *item, struct error *err)
{
	return blame_line(config_item_line(item->array, item->next - 1), err);
}

const char *config_string(json_object *value)
{
	if (!json_object_is_type(value, json_type_string))
		return NULL;

	const char *text = json_object_get_string(value);
	return strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

/* What other tools call our keys. */
static const struct {
	const char *theirs, *ours;
} synonyms[] = {
	{ "mem", "memory" },      { "ram", "memory" },        { "storage", "disk" },
	{ "cores", "cpus" },      { "binds", "mounts" },      { "src", "source" },
	{ "dst", "target" },      { "dest", "target" },       { "destination", "target" },
	{ "mode", "access" },     { "readonly", "access" },   { "read_only", "access" },
	{ "writable", "access" }, { "ttl", "for" },           { "max", "maximum" },
	{ "limits", "maximum" },  { "deny", "denied" },       { "ro", "read_only" },
	{ "rw", "read_write" },   { "workdir", "workspace" }, { "hosts", "allow" },
	{ "ports", "publish" },   { "host", "to" },           { "url", "to" },
	{ "env", "name" },        { "no_proxy", "bypass" },
};

static bool has_key(const struct json_key *keys, const char *name)
{
	for (; keys->name; keys++)
		if (streq(keys->name, name))
			return true;
	return false;
}

static const char *nearest_key(const struct json_key *keys, const char *name)
{
	autofree char *lower = xstrdup(name);
	const char *nearest = NULL;
	size_t distance = 3;

	for (char *c = lower; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	for (size_t i = 0; i < ARRAY_LEN(synonyms); i++)
		if (streq(synonyms[i].theirs, lower) && has_key(keys, synonyms[i].ours))
			return synonyms[i].ours;
	for (; keys->name; keys++) {
		if (text_distance(keys->name, lower) < distance) {
			distance = text_distance(keys->name, lower);
			nearest = keys->name;
		}
	}
	return nearest;
}

static int refuse_key(json_object *object, const char *name, const struct json_key *keys,
		      struct error *err)
{
	const char *nearest = nearest_key(keys, name);
	autobuf struct buf known = { 0 };

	for (const struct json_key *key = keys; key->name; key++)
		buf_printf(&known, "%s%s", key == keys ? "" : ", ", key->name);
	error_set(err, EINVAL, "unknown key \"%s\"", name);
	if (nearest)
		error_hint(err, "did you mean \"%s\"?", nearest);
	else
		error_hint(err, "the keys here are: %s", buf_text(&known));
	return blame_line(config_key_line(object, name), err);
}

int config_check_keys(json_object *object, const struct json_key *keys, struct error *err)
{
	json_object_iter entry;

	if (!json_object_is_type(object, json_type_object))
		return error_set(err, EINVAL, "expected an object");
	json_object_object_foreachC(object, entry) {
		if (!has_key(keys, entry.key))
			return refuse_key(object, entry.key, keys, err);
	}
	for (; keys->name; keys++) {
		const struct json_key one[] = { *keys, { NULL } };

		if (json_check_keys(object, one, JSON_IGNORE_UNKNOWN, err) < 0)
			return blame_line(config_key_line(object, keys->name), err);
	}
	return 0;
}

int config_check_version(json_object *object, int version, struct error *err)
{
	json_object *value = json_get(object, "version");
	/* json-c reads "1" as a number too, and true as 1. */
	double found =
		json_object_is_type(value, json_type_boolean) ? 0 : json_object_get_double(value);

	if (!value || found == version)
		return 0;
	if (found > version) {
		error_set(err, EPROTONOSUPPORT, "%s is newer than %d, which this release reads",
			  json_text(value), version);
		error_hint(err, "use a later release of sandboxd");
	} else {
		error_set(err, EINVAL, "%s is not a format version", json_text(value));
		error_hint(err, "write \"version\": %d", version);
	}
	return config_blame_key(object, "version", err);
}

int config_get_list(json_object *object, const char *key, json_object **list, struct error *err)
{
	*list = json_get(object, key);
	if (!*list || json_object_is_type(*list, json_type_array))
		return 0;
	error_set(err, EINVAL, "expected a list");
	error_hint(err, "put it in square brackets: \"%s\": [%.200s]", key, json_text(*list));
	return config_blame_key(object, key, err);
}

int config_read_count(json_object *section, const char *key, int least, int most, uint64_t *count,
		      struct error *err)
{
	int64_t number = json_get_int(section, key, (int64_t)*count);

	if (number >= least && number <= most) {
		*count = number;
		return 0;
	}
	error_set(err, EINVAL, "%lld is not from %d to %d", (long long)number, least, most);
	if (least == 0)
		error_hint(err, "0 means none");
	return config_blame_key(section, key, err);
}
