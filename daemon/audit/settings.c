#include "daemon/audit/settings.h"

#include <strings.h>
#include <sys/stat.h>

#include "common/units.h"
#include "policy/config.h"

#define DAY_MS UINT64_C(86400000)
#define SMALLEST_FILE (4 * KIB)

const struct json_key audit_settings_keys[] = {
	{ "$schema", JSON_STRING },     { "version", JSON_INT },
	{ "rotate_size", JSON_STRING }, { "max_size", JSON_STRING },
	{ "min_age", JSON_STRING },     { "max_age", JSON_STRING },
	{ "forward", JSON_OBJECTS },    { NULL },
};

const struct json_key audit_target_keys[] = {
	{ "url", JSON_STRING, true },
	{ "send", JSON_STRING },
	{ "token_file", JSON_STRING },
	{ "ca_file", JSON_STRING },
	{ NULL },
};

static const struct audit_settings defaults = { 64 * MIB, 4 * GIB, 0, 90 * DAY_MS };

static int read_limits(json_object *document, struct audit_settings *settings, struct error *err)
{
	const struct {
		const char *key;
		int (*parse)(const char *text, uint64_t *out, struct error *err);
		uint64_t *value, least;
		bool may_be_none;
	} limits[] = {
		{ "rotate_size", units_parse_size, &settings->rotate_size, SMALLEST_FILE },
		{ "max_size", units_parse_size, &settings->max_size, SMALLEST_FILE, true },
		{ "max_age", units_parse_duration, &settings->max_age_ms, 1000, true },
		{ "min_age", units_parse_duration, &settings->min_age_ms },
	};

	for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
		const char *text = json_get_string(document, limits[i].key, NULL);

		if (text && limits[i].may_be_none && strcasecmp(text, "none") == 0) {
			*limits[i].value = 0;
		} else if (text && limits[i].parse(text, limits[i].value, err) < 0) {
			return config_blame_key(document, limits[i].key, err);
		} else if (text && *limits[i].value < limits[i].least) {
			error_set(err, EINVAL, "\"%s\" is too small", text);
			error_hint(err, "the least is 4K for a size, and 1s for an age");
			return config_blame_key(document, limits[i].key, err);
		}
	}
	if (json_get(document, "min_age") && settings->max_age_ms &&
	    settings->min_age_ms > settings->max_age_ms) {
		error_set(err, EINVAL, "it is above \"max_age\"");
		return config_blame_key(document, "min_age", err);
	}
	return 0;
}

static bool is_http(const char *url)
{
	return after_prefix(url, "http://") || after_prefix(url, "https://");
}

static int check_url(const char *url, struct error *err)
{
	const char *rest = after_prefix(strchrnul(url, ':'), "://") ?: "";
	size_t authority = strcspn(rest, "/?#");
	bool is_remote = after_prefix(url, "udp://") || after_prefix(url, "tcp://");

	if (memchr(rest, '@', authority)) {
		error_set(err, EINVAL, "a password here would show in messages");
		return error_hint(err, "use \"token_file\"");
	}
	if (!strpbrk(url, " \t\r\n") &&
	    (after_prefix(url, "unix:///") ||
	     (authority > 0 && (is_http(url) || (is_remote && !rest[authority])))))
		return 0;
	error_set(err, EINVAL, "\"%.200s\" is not a place to send the log to", url);
	return error_hint(err, "write https://HOST/PATH or http://HOST/PATH; or for syslog, "
			       "tcp://HOST:PORT, udp://HOST:PORT or unix:///dev/log");
}

static int check_target(json_object *target, struct error *err)
{
	static const char *const files[] = { "token_file", "ca_file" };
	const char *url = json_get_string(target, "url", "");
	const char *send = json_get_string(target, "send", "all");

	if (config_check_keys(target, audit_target_keys, err) < 0)
		return -err->code;
	if (check_url(url, err) < 0)
		return config_blame_key(target, "url", err);
	if (!streq(send, "all") && !streq(send, "heads")) {
		error_set(err, EINVAL, "write \"all\" or \"heads\"");
		return config_blame_key(target, "send", err);
	}
	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		const char *path = json_get_string(target, files[i], NULL);

		if (!path || (*path == '/' && is_http(url)))
			continue;
		error_set(err, EINVAL, "%s",
			  is_http(url) ? "write an absolute path" : "syslog has no use for it");
		return config_blame_key(target, files[i], err);
	}
	return 0;
}

static int check_targets(json_object *document, struct error *err)
{
	json_object *targets = json_get(document, "forward");

	if (json_length(targets) > AUDIT_MAX_TARGETS) {
		error_set(err, EINVAL, "more than the limit of %d targets", AUDIT_MAX_TARGETS);
		return config_blame_key(document, "forward", err);
	}
	JSON_FOREACH(target, targets) {
		if (check_target(target.value, err) < 0)
			return -err->code;
		JSON_FOREACH(other, targets) {
			if (other.next >= target.next ||
			    !json_object_equal(json_get(other.value, "url"),
					       json_get(target.value, "url")))
				continue;
			error_set(err, EINVAL, "it is listed twice");
			return config_blame_key(target.value, "url", err);
		}
	}
	return 0;
}

int audit_settings_from_text(const char *bytes, size_t length, struct audit_settings *settings,
			     struct error *err)
{
	struct audit_settings wanted = defaults;
	autojson json_object *document = NULL;

	*settings = (struct audit_settings){ defaults.rotate_size };
	if (bytes && (config_parse(bytes, length, &document, err) < 0 ||
		      config_check_version(document, AUDIT_SETTINGS_VERSION, err) < 0 ||
		      config_check_keys(document, audit_settings_keys, err) < 0 ||
		      read_limits(document, &wanted, err) < 0 || check_targets(document, err) < 0))
		return -err->code;
	wanted.forward = json_object_get(json_get(document, "forward"));
	*settings = wanted;
	return 0;
}

int audit_settings_load(const char *folder, struct audit_settings *settings, struct error *err)
{
	autofree char *path = xasprintf("%s/" AUDIT_SETTINGS_FILE, folder);
	autobuf struct buf text = { 0 };
	int found = file_read(AT_FDCWD, path, CONFIG_MAX_BYTES, &text, err);
	struct stat link;

	*settings = (struct audit_settings){ defaults.rotate_size };
	if (found < 0 && (found != -ENOENT || lstat(path, &link) == 0))
		return found;
	if (audit_settings_from_text(found < 0 ? NULL : buf_text(&text), text.length, settings,
				     err) < 0)
		return error_wrap(err, "%s", path);
	return 0;
}
