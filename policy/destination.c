#include "policy/destination.h"

#include <ctype.h>
#include <strings.h>

#include "common/buf.h"
#include "common/units.h"
#include "policy/url_path.h"

static const struct scheme {
	const char *prefix;
	bool tls;
} schemes[] = {
	{ "https://", true }, { "http://", false }, { "wss://", true }, { "ws://", false }
};

static uint16_t usual_port(bool tls)
{
	return tls ? 443 : 80;
}

void destination_free(struct destination *destination)
{
	free(destination->host.text);
	free(destination->path);
	free(destination->methods);
	*destination = (struct destination){ 0 };
}

struct destination destination_copy(const struct destination *destination)
{
	struct destination copy = *destination;

	copy.host.text = xstrdup(destination->host.text);
	copy.path = xstrdup(destination->path);
	copy.methods = xstrdup(destination->methods);
	return copy;
}

int destination_parse_port(const char *text, uint16_t *port, struct error *err)
{
	uint64_t number;

	if (!units_parse_uint(text, UINT16_MAX, &number) || number == 0) {
		error_set(err, EINVAL, "\"%s\" is not a port", text);
		return error_hint(err, "write a number from 1 to 65535");
	}
	*port = number;
	return 0;
}

static int parse_port_range(char *text, struct port_range *range, struct error *err)
{
	const char *first = strsep(&text, "-");

	*range = (struct port_range){ 1, UINT16_MAX };
	if (streq(first, "*") && !text)
		return 0;
	if (destination_parse_port(first, &range->first, err) < 0 ||
	    destination_parse_port(text ?: first, &range->last, err) < 0)
		return error_hint(err,
				  "write ports from 1 to 65535, like 443, 80,443, 8000-8099 or *");
	if (range->first <= range->last)
		return 0;
	error_set(err, EINVAL, "the ports %u-%u run backwards", range->first, range->last);
	return error_hint(err, "write %u-%u", range->last, range->first);
}

static int by_first_port(const void *a, const void *b)
{
	return ((const struct port_range *)a)->first - ((const struct port_range *)b)->first;
}

static int parse_ports(char *text, struct destination *out, struct error *err)
{
	struct port_range ranges[DESTINATION_MAX_PORT_RANGES] = { 0 };
	size_t count = 0;

	for (char *part; (part = strsep(&text, ","));) {
		if (count == ARRAY_LEN(ranges)) {
			error_set(err, E2BIG, "more than the limit of %zu ports and ranges", count);
			return error_hint(err, "give the rest in another grant");
		}
		if (parse_port_range(part + strspn(part, " "), &ranges[count++], err) < 0)
			return -err->code;
	}
	qsort(ranges, count, sizeof *ranges, by_first_port);
	out->ports[0] = ranges[0];
	out->port_count = 1;
	for (size_t i = 1; i < count; i++) {
		struct port_range *last = &out->ports[out->port_count - 1];

		if (ranges[i].first <= last->last + 1)
			last->last = MAX(last->last, ranges[i].last);
		else
			out->ports[out->port_count++] = ranges[i];
	}
	return 0;
}

/* HOST[:PORTS], where an IPv6 host is [ADDRESS], [ADDRESS/BITS], [ADDRESS]/BITS, or has no ports.
 */
static int parse_authority(char *text, struct destination *out, struct error *err)
{
	char *bracket = *text == '[' ? strchr(text, ']') : NULL;
	char *colon = strchr(bracket ?: text, ':');

	if (!bracket && colon != strrchr(text, ':'))
		colon = NULL;
	if (colon)
		*colon = '\0';
	if (bracket && (!bracket[1] || bracket[1] == '/') && strchr(text, ':')) {
		memmove(bracket, bracket + 1, strlen(bracket));
		text++;
	}
	if (host_pattern_parse(text, &out->host, err) < 0)
		return -err->code;
	return colon ? parse_ports(colon + 1, out, err) : 0;
}

static int parse_plain(char *text, struct destination *out, struct error *err)
{
	char *slash = strrchr(text, '/');

	if (slash && (strcasecmp(slash, "/udp") == 0 || strcasecmp(slash, "/tcp") == 0)) {
		out->protocol = strcasecmp(slash, "/udp") == 0 ? IPPROTO_UDP : IPPROTO_TCP;
		*slash = '\0';
	} else if (slash && !isdigit((unsigned char)slash[1])) {
		error_set(err, EINVAL, "\"%s\" has a path but no scheme, or an unknown protocol",
			  text);
		return error_hint(err, "write a URL that starts with https://, or HOST:PORT/udp");
	}
	if (parse_authority(text, out, err) < 0)
		return -err->code;
	if (out->protocol == IPPROTO_TCP || out->port_count > 0)
		return 0;
	error_set(err, EINVAL, "UDP to %s needs a port", out->host.text);
	return error_hint(err, "write HOST:PORT/udp");
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int parse_methods(char *text, struct destination *out, struct error *err)
{
	char *methods[DESTINATION_MAX_METHODS], *rest;
	struct buf joined = { 0 };
	size_t count = 0;

	for (char *c = text; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	for (char *word = strtok_r(text, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
		if (count == ARRAY_LEN(methods))
			return error_set(err, E2BIG, "more than the limit of %zu methods", count);
		if (strlen(word) > DESTINATION_MAX_METHOD || *word == '-' ||
		    word[strspn(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")]) {
			error_set(err, EINVAL, "\"%s\" is not an HTTP method", word);
			return error_hint(err, "write methods like GET,POST, or * alone for any");
		}
		methods[count++] = word;
	}
	if (count == 0)
		return error_set(err, EINVAL, "the list of methods is empty");
	qsort(methods, count, sizeof *methods, by_text);
	for (size_t i = 0; i < count; i++)
		if (i == 0 || !streq(methods[i], methods[i - 1]))
			buf_printf(&joined, "%s%s", i ? "," : "", methods[i]);
	out->methods = buf_take_text(&joined);
	return 0;
}

static int parse_url(char *methods, const char *url, struct destination *out, struct error *err)
{
	const struct scheme *scheme = NULL;

	for (size_t i = 0; i < ARRAY_LEN(schemes); i++)
		if (strncasecmp(url, schemes[i].prefix, strlen(schemes[i].prefix)) == 0)
			scheme = &schemes[i];
	if (!scheme) {
		error_set(err, EINVAL, "%.*s is not an HTTP scheme", (int)strcspn(url, "/"), url);
		return error_hint(err,
				  "for other protocols write HOST:PORT, such as example.com:22");
	}

	const char *start = url + strlen(scheme->prefix), *path = strchrnul(start, '/');
	autofree char *authority = xstrndup(start, path - start);
	if (strpbrk(start, "?#")) {
		error_set(err, EINVAL, "a rule does not look at a URL's query or fragment");
		return error_hint(err, "leave out the ? or #, and what follows it");
	}
	if (parse_authority(authority, out, err) < 0)
		return -err->code;
	if (out->port_count == 0)
		out->ports[out->port_count++] =
			(struct port_range){ usual_port(scheme->tls), usual_port(scheme->tls) };
	if (out->port_count > 1 || out->ports[0].first != out->ports[0].last)
		return error_set(err, EINVAL, "a URL has one port");
	/* Whoever pastes the address of a site means the site. */
	if (!methods && (!*path || streq(path, "/")))
		return 0;
	out->tls = scheme->tls;
	if (methods && !streq(methods, "*") && parse_methods(methods, out, err) < 0)
		return -err->code;
	return url_path_parse_pattern(*path ? path : "/*", &out->path, err);
}

int destination_parse(const char *text, struct destination *out, struct error *err)
{
	autodestination struct destination parsed = { .protocol = IPPROTO_TCP };
	autofree char *copy = xstrdup(text);
	char *mark = strstr(copy, "://");
	char *space = mark ? memrchr(copy, ' ', mark - copy) : NULL;
	const char *authority = mark ? mark + strlen("://") : copy;

	/* No error may quote a password. */
	if (memchr(authority, '@', strcspn(authority, "/"))) {
		error_set(err, EINVAL, "a host cannot have a user or a password in front of it");
		return error_hint(err, "leave out the @ and what is before it; for a password use "
				       "--secret, and for SSH write HOST:22");
	}
	if (space)
		*space = '\0';
	if ((mark ? parse_url(space ? copy : NULL, space ? space + 1 : copy, &parsed, err)
		  : parse_plain(copy, &parsed, err)) < 0)
		return -err->code;
	*out = parsed;
	parsed = (struct destination){ 0 };
	return 0;
}

static void add_host(struct buf *text, const struct destination *destination)
{
	const char *host = destination->host.text;

	buf_printf(text, strchr(host, ':') ? "[%s]" : "%s", host);
}

static char *format_rule(const struct destination *rule)
{
	struct buf text = { 0 };

	if (rule->methods || streq(rule->path, "/"))
		buf_printf(&text, "%s ", rule->methods ?: "*");
	buf_add_text(&text, rule->tls ? "https://" : "http://");
	add_host(&text, rule);
	if (rule->ports[0].first != usual_port(rule->tls))
		buf_printf(&text, ":%u", rule->ports[0].first);
	buf_add_text(&text, rule->path);
	return buf_take_text(&text);
}

char *destination_format(const struct destination *destination)
{
	struct buf text = { 0 };

	if (destination->path)
		return format_rule(destination);
	if (destination->port_count == 0)
		return xstrdup(destination->host.text);
	add_host(&text, destination);
	for (size_t i = 0; i < destination->port_count; i++) {
		const struct port_range *range = &destination->ports[i];

		buf_printf(&text, "%c%u", i ? ',' : ':', range->first);
		if (range->last != range->first)
			buf_printf(&text, "-%u", range->last);
	}
	if (destination->protocol == IPPROTO_UDP)
		buf_add_text(&text, "/udp");
	return buf_take_text(&text);
}
