#include "images/spec.h"

#include <ctype.h>
#include <limits.h>

#include "common/strv.h"
#include "common/units.h"
#include "images/reference.h"
#include "policy/config.h"
#include "policy/launch.h"

#define LATEST_TIME INT64_C(8589934591) /* what a tar header holds */

const struct json_key spec_keys[] = {
	{ "$schema", JSON_STRING },
	{ "version", JSON_ANY },
	{ "base", JSON_STRING },
	{ "downloads", JSON_OBJECTS },
	{ "files", JSON_OBJECTS },
	{ "commands", JSON_ANY },
	{ "sandbox", JSON_OBJECT },
	{ "timestamp", JSON_INT },
	{ "keep", JSON_OBJECT },
	{ "kernel", JSON_ANY },
	{ "entrypoint", JSON_STRINGS },
	{ "cmd", JSON_STRINGS },
	{ "env", JSON_STRING_MAP },
	{ "user", JSON_STRING },
	{ "workdir", JSON_STRING },
	{ "stop_signal", JSON_STRING },
	{ NULL },
};

const struct json_key spec_file_keys[] = {
	{ "source", JSON_STRING },
	{ "text", JSON_STRING },
	{ "target", JSON_STRING, true },
	{ "mode", JSON_STRING },
	{ "owner", JSON_STRING },
	{ "exclude", JSON_STRINGS },
	{ NULL },
};

const struct json_key spec_download_keys[] = {
	{ "url", JSON_STRING, true },
	{ "sha256", JSON_STRING, true },
	{ "target", JSON_STRING, true },
	{ "mode", JSON_STRING },
	{ "owner", JSON_STRING },
	{ "extract", JSON_BOOL },
	{ NULL },
};

/* The part of a launch policy that leaves a build with no way into the host. */
const struct json_key spec_sandbox_keys[] = {
	{ "allow", JSON_STRINGS }, { "memory", JSON_ANY },  { "cpus", JSON_ANY },
	{ "disk", JSON_ANY },      { "timeout", JSON_ANY }, { NULL },
};

const struct json_key spec_keep_keys[] = {
	{ "program", JSON_STRING, true },
	{ "paths", JSON_STRINGS },
	{ NULL },
};

const struct json_key spec_kernel_keys[] = {
	{ "source", JSON_STRING },
	{ "url", JSON_STRING },
	{ "sha256", JSON_STRING, true },
	{ NULL },
};

static int refuse(json_object *object, const char *key, const char *problem, const char *fix,
		  struct error *err)
{
	error_set(err, EINVAL, "%.200s %s", json_text(json_get(object, key)), problem);
	error_hint(err, "%s", fix);
	return config_blame_key(object, key, err);
}

static int check_count(json_object *object, const char *key, size_t limit, struct error *err)
{
	if (json_length(json_get(object, key)) <= limit)
		return 0;
	error_set(err, E2BIG, "more than the limit of %zu", limit);
	return config_blame_key(object, key, err);
}

static bool climbs(const char *path)
{
	autofree char *wrapped = xasprintf("/%s/", path);

	return strstr(wrapped, "/../") != NULL;
}

static bool is_guest_path(const char *path)
{
	return *path == '/' && !climbs(path) && strlen(path) < PATH_MAX;
}

static int check_guest_path(json_object *object, const char *key, struct error *err)
{
	if (is_guest_path(json_get_string(object, key, "/")))
		return 0;
	return refuse(object, key, "is not a plain absolute path",
		      "start it with \"/\", and leave out \"..\"", err);
}

static int check_source(json_object *object, struct error *err)
{
	const char *path = json_get_string(object, "source", ".");

	if (*path && *path != '/' && *path != '~' && !climbs(path))
		return 0;
	return refuse(object, "source", "is not inside the spec's folder",
		      "a build reads nothing else; move the file there, and give a relative path",
		      err);
}

static int check_one_of(json_object *object, const char *a, const char *b, struct error *err)
{
	if (!json_get(object, a) != !json_get(object, b))
		return 0;
	return error_set(err, EINVAL, "line %zu: give exactly one of \"%s\" and \"%s\"",
			 config_line(object), a, b);
}

static int read_pin(json_object *object, struct error *err)
{
	const char *url = json_get_string(object, "url", "https://");
	const char *given = json_get_string(object, "sha256", "");
	autofree char *digest = xasprintf("sha256:%s", after_prefix(given, "sha256:") ?: given);

	if (!after_prefix(url, "https://") && !after_prefix(url, "http://"))
		return refuse(object, "url", "is not an HTTP URL", "start it with https://", err);
	for (char *c = digest; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	if (!image_name_is_digest(digest))
		return refuse(object, "sha256", "is not a SHA-256 hash",
			      "write the 64 digits that sha256sum prints", err);
	json_set_string(object, "sha256", digest);
	return 0;
}

static int read_placement(json_object *item, struct error *err)
{
	const char *mode = json_get_string(item, "mode", NULL);
	autofree char *owner = xstrdup(json_get_string(item, "owner", "0"));
	char *group = owner;
	const char *user = strsep(&group, ":");
	uint64_t uid, gid;

	if (mode && (strlen(mode) < 3 || strlen(mode) > 4 || mode[strspn(mode, "01234567")]))
		return refuse(item, "mode", "is not a mode", "write it in octal, as in \"0755\"",
			      err);
	if (!units_parse_uint(user, UINT32_MAX - 1, &uid) ||
	    !units_parse_uint(group ?: user, UINT32_MAX - 1, &gid))
		return refuse(
			item, "owner", "is not UID or UID:GID",
			"write numbers, as in \"1000:1000\"; for names, run chown as a command",
			err);
	if (mode)
		json_set_int(item, "mode", strtol(mode, NULL, 8));
	json_set_int(item, "uid", (int64_t)uid);
	json_set_int(item, "gid", (int64_t)gid);
	return check_guest_path(item, "target", err);
}

static int read_contents(json_object *spec, struct error *err)
{
	if (check_count(spec, "files", SPEC_MAX_FILES, err) < 0 ||
	    check_count(spec, "downloads", SPEC_MAX_DOWNLOADS, err) < 0)
		return -err->code;
	JSON_FOREACH(file, json_get(spec, "files"))
		if (config_check_keys(file.value, spec_file_keys, err) < 0 ||
		    check_one_of(file.value, "source", "text", err) < 0 ||
		    check_source(file.value, err) < 0 || read_placement(file.value, err) < 0)
			return -err->code;
	JSON_FOREACH(item, json_get(spec, "downloads")) {
		if (config_check_keys(item.value, spec_download_keys, err) < 0 ||
		    read_pin(item.value, err) < 0 || read_placement(item.value, err) < 0)
			return -err->code;
		if (json_get_bool(item.value, "extract") &&
		    (json_get(item.value, "mode") || json_get(item.value, "owner")))
			return refuse(item.value, "extract",
				      "keeps the archive's own modes and owners",
				      "remove \"mode\" and \"owner\"", err);
	}
	return 0;
}

static int read_commands(json_object *spec, struct error *err)
{
	json_object *commands;

	if (config_get_list(spec, "commands", &commands, err) < 0 ||
	    check_count(spec, "commands", SPEC_MAX_COMMANDS, err) < 0)
		return -err->code;
	JSON_FOREACH(command, commands) {
		const char *script = config_string(command.value);
		bool good = script || json_length(command.value) > 0;

		JSON_FOREACH(word, command.value)
			good &= config_string(word.value) != NULL;
		if (!good) {
			error_set(err, EINVAL,
				  "a command is a string for /bin/sh, or a list of words");
			return config_blame_item(&command, err);
		}
		if (!script)
			continue;

		json_object *words = json_object_new_array();
		json_object_array_add(words, json_object_new_string("/bin/sh"));
		json_object_array_add(words, json_object_new_string("-ec"));
		json_object_array_add(words, json_object_new_string(script));
		json_object_array_put_idx(commands, command.next - 1, words);
	}
	return 0;
}

static int check_sandbox(json_object *section, struct error *err)
{
	autolaunch struct launch_policy policy = { 0 };

	if (section &&
	    (config_check_keys(section, spec_sandbox_keys, err) < 0 ||
	     launch_policy_from_json(section, &(struct path_context){ 0 }, &policy, err) < 0))
		return -err->code;
	for (const struct grant *grant = policy.grants;
	     grant && grant < policy.grants + policy.grant_count; grant++)
		for (size_t i = 0; i < grant->destination_count; i++)
			if (grant->destinations[i].path)
				return refuse(section, "allow", "has an HTTP rule",
					      "that would put a new authority into each build; "
					      "allow the whole host",
					      err);
	return 0;
}

static int check_keep(json_object *keep, struct error *err)
{
	if (keep && (config_check_keys(keep, spec_keep_keys, err) < 0 ||
		     check_guest_path(keep, "program", err) < 0 ||
		     check_count(keep, "paths", SPEC_MAX_KEPT, err) < 0))
		return -err->code;
	JSON_FOREACH(path, json_get(keep, "paths")) {
		if (is_guest_path(json_object_get_string(path.value)))
			continue;
		error_set(err, EINVAL, "%.200s is not a plain absolute path",
			  json_text(path.value));
		return config_blame_item(&path, err);
	}
	return 0;
}

static int read_kernel(json_object *spec, struct error *err)
{
	json_object *kernel = json_get(spec, "kernel");
	const char *profile = config_string(kernel) ?: "";

	if (json_object_is_type(kernel, json_type_object))
		return config_check_keys(kernel, spec_kernel_keys, err)
			       ?: check_one_of(kernel, "source", "url", err)
			       ?: check_source(kernel, err) ?: read_pin(kernel, err);
	if (!kernel || streq(profile, SPEC_KERNEL_DEFAULT) || streq(profile, SPEC_KERNEL_MINIMAL))
		return 0;
	return refuse(spec, "kernel", "is not a kernel",
		      "write \"default\", \"minimal\" or {\"source\": FILE, \"sha256\": HASH}",
		      err);
}

static int check_base(json_object *spec, struct error *err)
{
	const char *base = json_get_string(spec, "base", NULL);
	struct image_name name;

	if (!base || image_name_is_digest(base) ||
	    (image_name_parse(base, &name, err) == 0 && image_name_digest(&name)))
		return 0;
	return refuse(spec, "base", "is not pinned by a digest",
		      "write HOST/NAME@sha256:..., which sandboxctl image pull prints, or the "
		      "sha256:... of an image in the store",
		      err);
}

static int check_settings(json_object *spec, struct error *err)
{
	int64_t time = json_get_int(spec, "timestamp", SPEC_DEFAULT_TIME);
	json_object *env = json_get(spec, "env");
	json_object_iter variable;

	if (time < 0 || time > LATEST_TIME)
		return refuse(spec, "timestamp", "is out of range", "write seconds since 1970",
			      err);
	json_set_int(spec, "timestamp", time);
	if (units_parse_signal(json_get_string(spec, "stop_signal", "TERM")) <= 0)
		return refuse(spec, "stop_signal", "is not a signal",
			      "write one such as \"SIGINT\"", err);
	if (env) {
		json_object_object_foreachC(env, variable) {
			if (*variable.key && !strchr(variable.key, '='))
				continue;
			error_set(err, EINVAL,
				  "a variable's name may not be empty or have a \"=\"");
			return config_blame_key(env, variable.key, err);
		}
	}
	return check_guest_path(spec, "workdir", err);
}

int spec_from_text(const char *bytes, size_t length, json_object **out, struct error *err)
{
	autojson json_object *spec = NULL;

	if (length > SPEC_MAX_BYTES)
		return error_set(err, EFBIG, "it is larger than the limit of %s",
				 units_size(SPEC_MAX_BYTES).text);
	if (config_parse(bytes, length, &spec, err) < 0)
		return after_prefix(err->hint, "a policy is")
			       ? error_hint(err, "a spec is one JSON object, as in {\"base\": "
						 "\"HOST/NAME@sha256:...\"}")
			       : -err->code;
	if (config_check_version(spec, SPEC_FILE_VERSION, err) < 0 ||
	    config_check_keys(spec, spec_keys, err) < 0 || check_base(spec, err) < 0 ||
	    read_contents(spec, err) < 0 || read_commands(spec, err) < 0 ||
	    check_sandbox(json_get(spec, "sandbox"), err) < 0 ||
	    check_keep(json_get(spec, "keep"), err) < 0 || read_kernel(spec, err) < 0 ||
	    check_settings(spec, err) < 0)
		return -err->code;
	if (!json_get(spec, "base") && !json_length(json_get(spec, "files")) &&
	    !json_length(json_get(spec, "downloads")))
		return error_set(
			err, EINVAL,
			"the image would be empty: give a \"base\", \"files\" or \"downloads\"");
	*out = take(spec);
	return 0;
}
