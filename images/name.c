#include "images/name.h"

#include <stdio.h>

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz" DIGITS
#define ALPHANUMERIC LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TAG_MAX 128

/* Skips a word that starts and ends with one of `ends`. Returns NULL if there is none. */
static const char *skip_word(const char *text, const char *ends, const char *all)
{
	size_t length = strspn(text, all);

	return length && strchr(ends, text[0]) && strchr(ends, text[length - 1]) ? text + length
										 : NULL;
}

static bool is_tag(const char *text)
{
	size_t length = strspn(text, ALPHANUMERIC "_.-");

	return length > 0 && length <= TAG_MAX && !text[length] && !strchr(".-", text[0]);
}

static bool is_name(const char *text)
{
	const char *rest = skip_word(text, LOWER, LOWER "_.-");

	if (rest && *rest == ':') {
		size_t port = strspn(rest + 1, DIGITS);

		if (port && rest[1 + port] == '/')
			rest += 1 + port;
	}
	while (rest && *rest == '/')
		rest = skip_word(rest + 1, LOWER, LOWER "_.-");
	return rest && (!*rest || (*rest == ':' && is_tag(rest + 1)));
}

bool image_name_is_digest(const char *text)
{
	const char *hex = after_prefix(text, "sha256:");

	return hex && strspn(hex, DIGITS "abcdef") == 64 && !hex[64];
}

static const char *find_tag(const char *text)
{
	const char *colon = strrchr(text, ':');

	return colon && !strchr(colon, '/') && !strchr(text, '@') ? colon : NULL;
}

int image_name_parse(const char *text, struct image_name *out, struct error *err)
{
	if (strlen(text) > IMAGE_NAME_MAX)
		return error_set(err, EINVAL, "an image name is longer than the limit of %d bytes",
				 IMAGE_NAME_MAX);

	const char *pin = strchrnul(text, '@');
	autofree char *plain = xstrndup(text, pin - text);

	/* A name must never be taken for a digest. */
	if (!is_name(plain) || after_prefix(plain, "sha256:") || streq(plain, "sha256") ||
	    (*pin && !image_name_is_digest(pin + 1))) {
		error_set(err, EINVAL, "\"%s\" is not an image name", text);
		return error_hint(err, "use lower-case letters, digits and ._-/ with an optional "
				       "tag, as in debian:12 or example.com/team/app:1.0");
	}

	const char *tag = find_tag(plain);
	if (tag && (*pin || streq(tag, ":latest")))
		plain[tag - plain] = '\0';
	snprintf(out->text, sizeof out->text, "%s%s", plain, pin);
	return 0;
}

const char *image_name_tag(const struct image_name *name)
{
	const char *tag = find_tag(name->text);

	return tag ? tag + 1 : "latest";
}

const char *image_name_digest(const struct image_name *name)
{
	const char *pin = strchr(name->text, '@');

	return pin ? pin + 1 : NULL;
}
