/* The forms of a published port. */
#include <strings.h>

#include "policy/config.h"
#include "policy/grant_form.h"

#define USUAL_ADDRESS "127.0.0.1"

const struct json_key grant_publish_keys[] = {
	{ "address", JSON_STRING },
	{ "host_port", JSON_INT },
	{ "port", JSON_INT, true },
	GRANT_COMMON_KEYS,
	{ NULL },
};

static int set_address(struct grant *grant, const char *text, struct error *err)
{
	size_t length = strlen(text);
	autofree char *bare =
		*text == '[' && text[length - 1] == ']' ? xstrndup(text + 1, length - 2) : NULL;

	if (address_parse(strcasecmp(text, "localhost") == 0 ? USUAL_ADDRESS : bare ?: text,
			  &grant->address))
		return 0;
	error_set(err, EINVAL, "\"%s\" is not an address to publish on", text);
	return error_hint(err, "write [[ADDRESS:]HOSTPORT:]PORT, such as 127.0.0.1:8080:80");
}

static int set_host_port(struct grant *grant, const char *text, struct error *err)
{
	if (!*text || streq(text, "0") || destination_parse_port(text, &grant->host_port, err) == 0)
		return 0;
	return error_hint(err, "write [[ADDRESS:]HOSTPORT:]PORT, with 0 for any free host port");
}

/* Cuts the text at its last colon and returns what follows; with none, takes it all. */
static const char *take_last(char **text)
{
	char *colon = *text ? strrchr(*text, ':') : NULL;

	if (!colon)
		return take(*text) ?: "";
	*colon = '\0';
	return colon + 1;
}

static int parse_publish(const char *text, const struct path_context *paths UNUSED,
			 struct grant *grant, struct error *err)
{
	autofree char *copy = xstrdup(text);
	char *rest = copy, *slash = strchrnul(copy, '/');

	if (*slash && strcasecmp(slash, "/tcp") != 0) {
		error_set(err, EINVAL, "only TCP ports can be published, not \"%s\"", text);
		return error_hint(err, "write [[ADDRESS:]HOSTPORT:]PORT");
	}
	*slash = '\0';
	if (destination_parse_port(take_last(&rest), &grant->port, err) < 0 ||
	    set_host_port(grant, take_last(&rest), err) < 0)
		return -err->code;
	return set_address(grant, rest ?: USUAL_ADDRESS, err);
}

static int read_publish(json_object *object, const struct path_context *paths UNUSED,
			struct grant *grant, struct error *err)
{
	json_object *host_port = json_get(object, "host_port");

	if (set_address(grant, json_get_string(object, "address", USUAL_ADDRESS), err) < 0)
		return config_blame_key(object, "address", err);
	if (host_port && set_host_port(grant, json_text(host_port), err) < 0)
		return config_blame_key(object, "host_port", err);
	if (destination_parse_port(json_text(json_get(object, "port")), &grant->port, err) < 0)
		return config_blame_key(object, "port", err);
	return 0;
}

static void write_publish(const struct grant *grant, json_object *object)
{
	json_set_string(object, "address", address_format(&grant->address).text);
	if (grant->host_port)
		json_set_int(object, "host_port", grant->host_port);
	json_set_int(object, "port", grant->port);
}

static char *format_publish(const struct grant *grant)
{
	struct address_text address = address_format(&grant->address);

	if (!streq(address.text, USUAL_ADDRESS))
		return xasprintf(address_is_v4(&grant->address) ? "%s:%u:%u" : "[%s]:%u:%u",
				 address.text, grant->host_port, grant->port);
	return grant->host_port ? xasprintf("%u:%u", grant->host_port, grant->port)
				: xasprintf("%u", grant->port);
}

static bool same_listener(const struct grant *a, const struct grant *b)
{
	return a->host_port == b->host_port && address_equal(&a->address, &b->address);
}

static bool publish_matches(const struct grant *grant, const struct grant *match)
{
	if (grant->port != match->port)
		return false;
	if (match->host_port)
		return same_listener(grant, match);
	return address_equal(&grant->address, &match->address) ||
	       streq(address_format(&match->address).text, USUAL_ADDRESS);
}

int grant_check_publish(const struct grant *grants, size_t count, const struct grant *publish,
			struct error *err)
{
	for (size_t i = 0; publish->host_port && i < count; i++) {
		if (grants[i].kind == GRANT_PUBLISH && same_listener(&grants[i], publish)) {
			error_set(err, EEXIST, "the host's port %u already leads to port %u",
				  publish->host_port, grants[i].port);
			return error_hint(err, "choose another, or leave it out to get a free one");
		}
	}
	return 0;
}

const struct grant_form grant_publish_form = {
	.name = "publish",
	.list = "publish",
	.noun = "a port to publish",
	.usage = "a port, \"HOSTPORT:PORT\", or an object with \"port\"",
	.most = LAUNCH_MAX_PUBLISHED,
	.keys = grant_publish_keys,
	.parse = parse_publish,
	.read = read_publish,
	.write = write_publish,
	.format = format_publish,
	.matches = publish_matches,
};
