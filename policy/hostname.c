#include "policy/hostname.h"

#define MAX_LABEL 63

/* A name whose last label is a number is an address to inet_aton, or to a URL parser. */
static bool is_number(const char *label)
{
	const char *hex = after_prefix(label, "0x");

	return hex ? !hex[strspn(hex, "0123456789abcdef")] : !label[strspn(label, "0123456789")];
}

static bool normalise_name(const char *text, char out[HOSTNAME_SIZE])
{
	size_t length = strnlen(text, HOSTNAME_SIZE + 1), label = 0;

	if (length > 0 && text[length - 1] == '.')
		length--;
	if (length >= HOSTNAME_SIZE)
		return false;
	for (size_t i = 0; i <= length; i++) {
		int c = i < length ? text[i] : '.';

		if (c >= 'A' && c <= 'Z')
			c += 'a' - 'A';
		out[i] = (char)c;
		if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_')
			continue;
		if (c != '.' || i == label || i - label > MAX_LABEL || out[label] == '-' ||
		    out[i - 1] == '-')
			return false;
		if (i < length)
			label = i + 1;
	}
	out[length] = '\0';
	return !is_number(out + label);
}

bool hostname_normalise(const char *text, char out[HOSTNAME_SIZE])
{
	struct address address;

	if (!address_parse(text, &address))
		return normalise_name(text, out);

	struct address_text spelled = address_format(&address);
	memcpy(out, spelled.text, strlen(spelled.text) + 1);
	return true;
}

static int refuse_name(const char *text, struct error *err)
{
	error_set(err, EINVAL, "\"%s\" is not a host name or an address", text);
	if (strchr(text, '*'))
		return error_hint(err, "a wildcard is a whole first label, as in *.example.com");
	if (*text == '.')
		return error_hint(err, "for the names beneath it, write *%s", text);
	if (strpbrk(text, ", "))
		return error_hint(err, "give one host at a time, with no spaces");
	for (const char *c = text; *c; c++)
		if (*c & 0x80)
			return error_hint(err, "write an international name in its xn-- form");
	return error_hint(err, "write a name such as example.com, or an address with four decimal "
			       "parts and no leading zeros, such as 192.0.2.7");
}

int host_pattern_parse(const char *text, struct host_pattern *out, struct error *err)
{
	const char *suffix = after_prefix(text, "*.");
	char name[HOSTNAME_SIZE];
	struct address_range range;

	if (streq(text, "*")) {
		*out = (struct host_pattern){ xstrdup(text) };
	} else if (strpbrk(text, ":/") || address_parse(text, &range.base)) {
		if (address_range_parse(text, &range, err) < 0)
			return -err->code;
		*out = (struct host_pattern){ xstrdup(address_range_format(&range).text), true,
					      range };
	} else if (normalise_name(suffix ?: text, name)) {
		*out = (struct host_pattern){ xasprintf("%s%s", suffix ? "*." : "", name) };
	} else {
		return refuse_name(text, err);
	}
	return 0;
}

struct host_pattern host_pattern_of(const char *host)
{
	struct host_pattern pattern = { .text = (char *)host, .range.bits = ADDRESS_BITS };

	pattern.numeric = address_parse(host, &pattern.range.base);
	return pattern;
}

bool host_pattern_is_single(const struct host_pattern *pattern)
{
	return pattern->numeric ? pattern->range.bits == ADDRESS_BITS : *pattern->text != '*';
}
