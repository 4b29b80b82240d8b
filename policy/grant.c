#include "policy/grant.h"

#include <strings.h>

#include "common/strv.h"
#include "common/text.h"
#include "policy/ceiling.h"
#include "policy/config.h"
#include "policy/core.h"
#include "policy/path.h"

const struct json_key grant_keys[] = {
	{ "kind", JSON_STRING },
	{ "source", JSON_STRING, true },
	{ "target", JSON_STRING, true },
	{ "access", JSON_STRING },
	{ "for", JSON_ANY },
	{ "expires_at_ms", JSON_INT },
	{ NULL },
};

void grant_free(struct grant *grant)
{
	free(grant->source);
	free(grant->target);
	*grant = (struct grant){ 0 };
}

static int hand_over(struct grant *grant, struct grant *out)
{
	*out = *grant;
	*grant = (struct grant){ 0 };
	return 0;
}

static int parse_kind(const char *name, struct error *err)
{
	if (streq(name, "mount"))
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a kind of grant", name);
	return error_hint(err, "the kinds are: mount");
}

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

int grant_from_flag(const char *flag, const char *value, const struct path_context *paths,
		    struct grant *out, struct error *err)
{
	autogrant struct grant grant = { .kind = GRANT_MOUNT };

	if (parse_kind(flag, err) < 0 || parse_mount(value, paths, &grant, err) < 0)
		return -err->code;
	return hand_over(&grant, out);
}

int grant_match_from_flag(const char *flag, const char *value, const struct path_context *paths,
			  struct grant *out, struct error *err)
{
	autogrant struct grant match = { .kind = GRANT_MOUNT };

	if (strstr(value, ":/"))
		return grant_from_flag(flag, value, paths, out, err);
	if (parse_kind(flag, err) < 0 || path_guest(value, &match.target, err) < 0)
		return -err->code;
	return hand_over(&match, out);
}

int grant_parse_lifetime(struct grant *grant, const char *text, struct error *err)
{
	return quantity_from_text(&quantity_duration, text, &grant->lifetime_ms, err);
}

static int read_object(json_object *object, const struct path_context *paths, struct grant *grant,
		       struct error *err)
{
	if (config_check_keys(object, grant_keys, err) < 0)
		return -err->code;
	if (parse_kind(json_get_string(object, "kind", "mount"), err) < 0)
		return config_blame_key(object, "kind", err);
	if (path_host(json_get_string(object, "source", ""), paths, &grant->source, err) < 0)
		return config_blame_key(object, "source", err);
	if (path_guest(json_get_string(object, "target", ""), &grant->target, err) < 0)
		return config_blame_key(object, "target", err);
	if (parse_access(json_get_string(object, "access", "ro"), &grant->writable, err) < 0)
		return config_blame_key(object, "access", err);

	grant->expires_at_ms = json_get_int(object, "expires_at_ms", 0);
	if (json_get(object, "expires_at_ms") && grant->expires_at_ms <= 0) {
		error_set(err, EINVAL, "expected a time after 1970");
		error_hint(err, "leave it out, or write a lifetime such as \"for\": \"10m\"");
		return config_blame_key(object, "expires_at_ms", err);
	}
	return quantity_from_json(&quantity_duration, object, "for", &grant->lifetime_ms, err);
}

int grant_from_json(json_object *value, const struct path_context *paths, struct grant *out,
		    struct error *err)
{
	autogrant struct grant grant = { .kind = GRANT_MOUNT };
	const char *text = config_string(value);

	if (text)
		return grant_from_flag("mount", text, paths, out, err);
	if (!json_object_is_type(value, json_type_object)) {
		error_set(err, EINVAL, "%s is not a mount", json_text(value));
		return error_hint(err,
				  "write \"SRC:DST\", or an object with \"source\" and \"target\"");
	}
	if (read_object(value, paths, &grant, err) < 0)
		return -err->code;
	return hand_over(&grant, out);
}

json_object *grant_to_json(const struct grant *grant)
{
	json_object *object = json_object_new_object();

	json_set_string(object, "kind", "mount");
	json_set_string(object, "source", grant->source);
	json_set_string(object, "target", grant->target);
	json_set_string(object, "access", grant->writable ? "rw" : "ro");
	json_set(object, "for", quantity_to_json(&quantity_duration, grant->lifetime_ms));
	if (grant->expires_at_ms)
		json_set_int(object, "expires_at_ms", grant->expires_at_ms);
	return object;
}

char *grant_to_flags(const struct grant *grant)
{
	autostrv char **words = NULL;

	strv_add(&words, "--mount");
	strv_addf(&words, "%s%s%s%s", grant->source ?: "", grant->source ? ":" : "", grant->target,
		  grant->writable ? ":rw" : "");
	if (grant->lifetime_ms) {
		strv_add(&words, "--for");
		strv_add(&words, units_duration(grant->lifetime_ms).text);
	}
	return text_command(words);
}

struct grant grant_copy(const struct grant *grant)
{
	struct grant copy = *grant;

	copy.source = xstrdup(grant->source);
	copy.target = xstrdup(grant->target);
	return copy;
}

bool grant_matches(const struct grant *grant, const struct grant *match)
{
	return grant->kind == match->kind && streq(grant->target, match->target) &&
	       (!match->source || (grant->source && streq(grant->source, match->source)));
}

bool grant_equal(const struct grant *a, const struct grant *b)
{
	return grant_matches(a, b) && grant_matches(b, a) && a->writable == b->writable &&
	       a->lifetime_ms == b->lifetime_ms && a->expires_at_ms == b->expires_at_ms;
}

void grant_activate(struct grant *grant, int64_t now_ms)
{
	grant->expires_at_ms = core_expiry(grant->expires_at_ms, grant->lifetime_ms, now_ms);
}
