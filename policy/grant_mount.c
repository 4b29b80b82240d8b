/* The forms of a mount. */
#include <strings.h>

#include "policy/config.h"
#include "policy/grant_form.h"
#include "policy/path.h"

const struct json_key grant_keys[] = {
	{ "source", JSON_STRING, true },
	{ "target", JSON_STRING, true },
	{ "access", JSON_STRING },
	GRANT_COMMON_KEYS,
	{ NULL },
};

static int parse_access(const char *text, bool *writable, struct error *err)
{
	*writable = strcasecmp(text, "rw") == 0;
	if (*writable || strcasecmp(text, "ro") == 0)
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a kind of access", text);
	return error_hint(err, "write ro for read-only, or rw for read-write");
}

/* A target starts with a slash, so the source ends at ":/" and may have other colons in it. */
static int parse_mount(const char *text, const struct path_context *paths, struct grant *grant,
		       struct error *err)
{
	const char *colon = strstr(text, ":/");

	if (!colon) {
		error_set(err, EINVAL, "the mount \"%s\" has no target that starts with /", text);
		return error_hint(err, "write SRC:DST or SRC:DST:rw, such as ./data:/data");
	}
	if (strstr(colon + 1, ":/")) {
		error_set(err, EINVAL, "cannot tell where the source of the mount \"%s\" ends",
			  text);
		return error_hint(err,
				  "write SRC:DST, or give \"source\" and \"target\" apart in a "
				  "policy file");
	}

	const char *end = strchrnul(colon + 1, ':');
	autofree char *source = xstrndup(text, colon - text);
	autofree char *target = xstrndup(colon + 1, end - colon - 1);

	if (path_host(source, paths, &grant->source, err) < 0 ||
	    path_guest(target, &grant->target, err) < 0)
		return -err->code;
	return *end ? parse_access(end + 1, &grant->writable, err) : 0;
}

static int read_mount(json_object *object, const struct path_context *paths, struct grant *grant,
		      struct error *err)
{
	if (path_host(json_get_string(object, "source", ""), paths, &grant->source, err) < 0)
		return config_blame_key(object, "source", err);
	if (path_guest(json_get_string(object, "target", ""), &grant->target, err) < 0)
		return config_blame_key(object, "target", err);
	if (parse_access(json_get_string(object, "access", "ro"), &grant->writable, err) < 0)
		return config_blame_key(object, "access", err);
	return 0;
}

static void write_mount(const struct grant *grant, json_object *object)
{
	json_set_string(object, "source", grant->source);
	json_set_string(object, "target", grant->target);
	json_set_string(object, "access", grant->writable ? "rw" : "ro");
}

static char *format_mount(const struct grant *grant)
{
	return xasprintf("%s%s%s%s", grant->source ?: "", grant->source ? ":" : "", grant->target,
			 grant->writable ? ":rw" : "");
}

static bool mount_matches(const struct grant *grant, const struct grant *match)
{
	return streq(grant->target, match->target) &&
	       (!match->source || (grant->source && streq(grant->source, match->source)));
}

const struct grant_form grant_mount_form = {
	.name = "mount",
	.list = "mounts",
	.noun = "a mount",
	.usage = "\"SRC:DST\", or an object with \"source\" and \"target\"",
	.most = LAUNCH_MAX_MOUNTS,
	.keys = grant_keys,
	.parse = parse_mount,
	.read = read_mount,
	.write = write_mount,
	.format = format_mount,
	.matches = mount_matches,
};
