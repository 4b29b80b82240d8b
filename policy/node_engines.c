#include "policy/node_engines.h"

#include "policy/config.h"

const struct json_key node_engine_keys[] = {
	{ "root", JSON_STRING },
	{ "network", JSON_STRING },
	{ "sealed", JSON_BOOL },
	{ NULL },
};

static int read_choice(json_object *section, const char *key, const char *wide, const char *narrow,
		       bool *narrowed, struct error *err)
{
	const char *text = json_get_string(section, key, wide);

	*narrowed |= streq(text, narrow);
	if (streq(text, wide) || streq(text, narrow))
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a kind of %s", text, key);
	error_hint(err, "write \"%s\" or \"%s\"", wide, narrow);
	return config_blame_key(section, key, err);
}

int engine_terms_from_json(json_object *section, struct engine_terms *terms, struct error *err)
{
	if (section && config_check_keys(section, node_engine_keys, err) < 0)
		return -err->code;
	terms->sealed |= json_get_bool(section, "sealed");
	return read_choice(section, "root", "live", "verified", &terms->verified, err)
		       ?: read_choice(section, "network", "engine", "none", &terms->no_network,
				      err);
}

json_object *engine_terms_to_json(const struct engine_terms *terms)
{
	json_object *section = json_object_new_object();

	json_set_string(section, "root", terms->verified ? "verified" : "live");
	json_set_string(section, "network", terms->no_network ? "none" : "engine");
	json_set_bool(section, "sealed", terms->sealed);
	return section;
}
