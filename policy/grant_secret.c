/* The forms of a secret. What fails to parse may be the value itself, so it is not quoted. */
#include "policy/config.h"
#include "policy/grant_form.h"
#include "policy/path.h"

#define MAX_NAME 128
#define NAME_START "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"

const struct json_key grant_secret_keys[] = {
	{ "name", JSON_STRING, true },
	{ "host", JSON_STRING, true },
	{ "file", JSON_STRING },
	GRANT_COMMON_KEYS,
	{ NULL },
};

/* SSH cannot pass through the HTTP broker, and git uses it on the hosts that take its tokens. */
static const struct port_range all_but_ssh[] = { { 1, 21 }, { 23, UINT16_MAX } };

static int refuse(const char *why, struct error *err)
{
	error_set(err, EINVAL, "%s", why);
	return error_hint(err, "write NAME@HOST to take the value from your environment, or "
			       "NAME=@FILE@HOST to take it from a file; never the value itself");
}

static int set_name(struct grant *grant, const char *name, struct error *err)
{
	if (strspn(name, NAME_START) == 0 || name[strspn(name, NAME_START "0123456789")] ||
	    strlen(name) > MAX_NAME)
		return refuse("a secret's name must be that of an environment variable", err);
	grant->name = xstrdup(name);
	return 0;
}

static int set_host(struct grant *grant, const char *text, struct error *err)
{
	struct destination *to = xcalloc(1, sizeof *to);

	grant->destinations = to;
	grant->destination_count = 1;
	if (destination_parse(text, to, err) < 0 || !host_pattern_is_single(&to->host) ||
	    to->path || to->protocol != IPPROTO_TCP) {
		error_set(err, EINVAL, "a secret's host must be one name or address");
		return error_hint(err, "write HOST or HOST:PORT, with no wildcard or path; for "
				       "several hosts, give the secret once for each");
	}
	if (to->port_count == 0) {
		memcpy(to->ports, all_but_ssh, sizeof all_but_ssh);
		to->port_count = ARRAY_LEN(all_but_ssh);
	}
	return 0;
}

static int parse_secret(const char *text, const struct path_context *paths, struct grant *grant,
			struct error *err)
{
	autofree char *name = xstrdup(text);
	char *at = strrchr(name, '@');

	if (!at)
		return refuse("a secret needs the host that it is for", err);
	*at = '\0';

	char *equals = strchr(name, '=');
	if (equals && equals[1] != '@')
		return refuse("a secret's value cannot be part of its grant", err);
	if (equals)
		*equals = '\0';
	if (set_name(grant, name, err) < 0 || set_host(grant, at + 1, err) < 0)
		return -err->code;
	return equals ? path_host(equals + 2, paths, &grant->file, err) : 0;
}

static int read_secret(json_object *object, const struct path_context *paths, struct grant *grant,
		       struct error *err)
{
	const char *file = json_get_string(object, "file", NULL);

	if (set_name(grant, json_get_string(object, "name", ""), err) < 0)
		return config_blame_key(object, "name", err);
	if (set_host(grant, json_get_string(object, "host", ""), err) < 0)
		return config_blame_key(object, "host", err);
	if (file && path_host(file, paths, &grant->file, err) < 0)
		return config_blame_key(object, "file", err);
	return 0;
}

static char *format_host(const struct destination *to)
{
	bool bare = to->port_count == ARRAY_LEN(all_but_ssh) &&
		    memcmp(to->ports, all_but_ssh, sizeof all_but_ssh) == 0;

	return bare ? xstrdup(to->host.text) : destination_format(to);
}

static void write_secret(const struct grant *grant, json_object *object)
{
	autofree char *host = format_host(grant->destinations);

	json_set_string(object, "name", grant->name);
	json_set_string(object, "host", host);
	json_set_string(object, "file", grant->file);
}

static char *format_secret(const struct grant *grant)
{
	autofree char *host = format_host(grant->destinations);

	return xasprintf("%s%s%s@%s", grant->name, grant->file ? "=@" : "", grant->file ?: "",
			 host);
}

static bool secret_matches(const struct grant *grant, const struct grant *match)
{
	return streq(grant->name, match->name) &&
	       streq(grant->destinations->host.text, match->destinations->host.text);
}

static bool reaches(const struct destination *allowed, const struct destination *secret)
{
	if (allowed->protocol != IPPROTO_TCP || (allowed->path && !allowed->tls) ||
	    !host_pattern_covers(&allowed->host, &secret->host))
		return false;
	for (size_t i = 0; i < allowed->port_count; i++)
		for (size_t j = 0; j < secret->port_count; j++)
			if (allowed->ports[i].first <= secret->ports[j].last &&
			    secret->ports[j].first <= allowed->ports[i].last)
				return true;
	return false;
}

int grant_check_secret(const struct grant *grants, size_t count, const struct grant *secret,
		       struct error *err)
{
	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; grants[i].kind == GRANT_ALLOW && j < grants[i].destination_count;
		     j++)
			if (reaches(&grants[i].destinations[j], secret->destinations))
				return 0;

	struct destination wanted = *secret->destinations;
	if (destination_has_port(&wanted, IPPROTO_TCP, 443)) {
		wanted.ports[0] = (struct port_range){ 443, 443 };
		wanted.port_count = 1;
	}

	autofree char *host = format_host(secret->destinations);
	autofree char *value = destination_format(&wanted);
	autofree char *flag = grant_to_flags(&(struct grant){ .kind = GRANT_ALLOW, .name = value });
	error_set(err, EINVAL, "the secret %s is for %s, which no grant allows", secret->name,
		  host);
	return error_hint(err, "a secret gives no access by itself; also grant %s", flag);
}

const struct grant_form grant_secret_form = {
	.name = "secret",
	.list = "secrets",
	.noun = "a secret",
	.usage = "\"NAME@HOST\", or an object with \"name\" and \"host\"",
	.most = LAUNCH_MAX_SECRETS,
	.keys = grant_secret_keys,
	.parse = parse_secret,
	.read = read_secret,
	.write = write_secret,
	.format = format_secret,
	.matches = secret_matches,
};
