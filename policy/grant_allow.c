/* The forms of an allow grant. */
#include "common/buf.h"
#include "policy/config.h"
#include "policy/grant_form.h"
#include "policy/preset.h"

const struct json_key grant_allow_keys[] = {
	{ "to", JSON_STRING, true },
	{ "methods", JSON_STRINGS },
	GRANT_COMMON_KEYS,
	{ NULL },
};

static const struct port_range web_ports[] = { { 80, 80 }, { 443, 443 } };

static int add_destination(struct grant *grant, const char *text, struct error *err)
{
	size_t count = grant->destination_count;

	grant->destinations =
		xreallocarray(grant->destinations, count + 1, sizeof *grant->destinations);
	if (destination_parse(text, &grant->destinations[count], err) < 0)
		return -err->code;
	grant->destination_count++;
	return 0;
}

static int expand(const struct preset *preset, struct grant *grant, struct error *err)
{
	grant->name = xstrdup(preset->name);
	for (const char *const *text = preset->destinations; *text; text++)
		if (add_destination(grant, *text, err) < 0)
			return -err->code;
	return 0;
}

static char *trim(const char *text)
{
	text += strspn(text, " \t");

	size_t length = strlen(text);
	while (length > 0 && strchr(" \t\r\n", text[length - 1]))
		length--;
	return xstrndup(text, length);
}

static int parse_allow(const char *written, const struct path_context *paths UNUSED,
		       struct grant *grant, struct error *err)
{
	autofree char *text = trim(written);
	const struct preset *preset = preset_find(text);

	if (preset)
		return expand(preset, grant, err);
	if (add_destination(grant, text, err) < 0)
		return -err->code;

	struct destination *to = grant->destinations;
	bool one_word = !strpbrk(to->host.text, ".:*");
	if (to->port_count == 0 && one_word) {
		error_set(err, EINVAL, "there is no preset \"%s\"", to->host.text);
		return error_hint(err, "the presets are %s; for a host of that name write %s:443",
				  PRESET_NAMES, to->host.text);
	}
	if (to->port_count == 0) {
		memcpy(to->ports, web_ports, sizeof web_ports);
		to->port_count = ARRAY_LEN(web_ports);
	}

	bool bare = !one_word && to->protocol == IPPROTO_TCP &&
		    to->port_count == ARRAY_LEN(web_ports) &&
		    memcmp(to->ports, web_ports, sizeof web_ports) == 0;
	grant->name = bare ? xstrdup(to->host.text) : destination_format(to);
	return 0;
}

static int read_allow(json_object *object, const struct path_context *paths, struct grant *grant,
		      struct error *err)
{
	autofree char *to = trim(json_get_string(object, "to", ""));
	json_object *methods = json_get(object, "methods");
	autobuf struct buf text = { 0 };

	if (methods && (json_length(methods) == 0 || !strstr(to, "://") || strchr(to, ' '))) {
		error_set(err, EINVAL, "expected one method or more, and only a URL in \"to\"");
		error_hint(err,
			   "write {\"to\": \"https://example.com/v1/*\", \"methods\": [\"GET\"]}");
		return config_blame_key(object, "methods", err);
	}
	JSON_FOREACH(item, methods)
		buf_printf(&text, "%s%s", json_object_get_string(item.value),
			   item.next < json_length(methods) ? "," : " ");
	/* Blank methods must not pass for a grant that has none. */
	if (methods && !buf_text(&text)[strspn(buf_text(&text), " \t")]) {
		error_set(err, EINVAL, "a method is blank");
		return config_blame_key(object, "methods", err);
	}
	buf_add_text(&text, to);
	if (parse_allow(buf_text(&text), paths, grant, err) < 0)
		return config_blame_key(object, "to", err);
	return 0;
}

static void write_allow(const struct grant *grant, json_object *object)
{
	json_set_string(object, "to", grant->name);
}

static char *format_allow(const struct grant *grant)
{
	return xstrdup(grant->name);
}

static bool allow_matches(const struct grant *grant, const struct grant *match)
{
	return streq(grant->name, match->name);
}

const struct grant_form grant_allow_form = {
	.name = "allow",
	.list = "allow",
	.noun = "a host to allow",
	.usage = "\"HOST:PORT\", a preset, a URL, or an object with \"to\"",
	.most = LAUNCH_MAX_ALLOWS,
	.keys = grant_allow_keys,
	.parse = parse_allow,
	.read = read_allow,
	.write = write_allow,
	.format = format_allow,
	.matches = allow_matches,
};
