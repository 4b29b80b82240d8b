#include "policy/url_path.h"

#include <ctype.h>
#include <strings.h>

#include "common/buf.h"

static int refuse(const char *what, struct error *err)
{
	error_set(err, EINVAL, "the path has %s, which servers read in different ways", what);
	return error_hint(err,
			  "no HTTP rule matches such a path; only a grant of the host allows it");
}

/* The byte that two hexadecimal digits spell, or -1. */
static int read_hex(const char *at, const char *end)
{
	if (end - at < 2 || !isxdigit((unsigned char)at[0]) || !isxdigit((unsigned char)at[1]))
		return -1;
	return (int)strtol((const char[]){ at[0], at[1], '\0' }, NULL, 16);
}

static bool is_unreserved(int c)
{
	return c < 0x80 && (isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~');
}

static int add_segment(const char *at, const char *end, struct buf *out, struct error *err)
{
	while (at < end) {
		int c = (unsigned char)*at++;
		bool encoded = c == '%';

		if (encoded) {
			c = read_hex(at, end);
			if (c < 0)
				return refuse("a % with no two hexadecimal digits after it", err);
			at += 2;
		}
		if (c < ' ' || c == 0x7f)
			return refuse("a control character", err);
		if (c == '/' || c == '\\')
			return refuse("an encoded slash or a backslash", err);
		if (c == 0xc0 || c == 0xc1)
			return refuse("overlong UTF-8", err);
		if (!encoded && strchr(" ?#", c))
			return refuse("a space, a ? or a #", err);
		if (is_unreserved(c) || (!encoded && c < 0x80))
			buf_add(out, &(char){ (char)c }, 1);
		else
			buf_printf(out, "%%%02X", c);
	}
	return 0;
}

/* What becomes a dot segment or a slash for a server that strips parameters, or decodes twice. */
static int check_segment(const char *segment, struct error *err)
{
	static const char *const twice[] = { "%252e", "%252f", "%255c", "%2500", "%2525" };
	const char *rest = segment + strspn(segment, ".");

	if (*rest == ';' || after_prefix(rest, "%3B") ||
	    (rest > segment && after_prefix(rest, "%20")))
		return refuse("a segment like \"..;\"", err);
	for (size_t i = 0; i < ARRAY_LEN(twice); i++)
		if (strcasestr(segment, twice[i]))
			return refuse("a doubly encoded dot or slash", err);
	return 0;
}

static int refuse_length(struct error *err)
{
	return error_set(err, ENAMETOOLONG, "the path is longer than the limit of %d bytes",
			 URL_PATH_MAX);
}

int url_path_normalise(const char *path, size_t length, char **out, struct error *err)
{
	const char *end = path + length;
	autobuf struct buf normal = { 0 };
	bool folder = false;

	if (length > URL_PATH_MAX)
		return refuse_length(err);
	if (length == 0 || *path != '/')
		return error_set(err, EINVAL, "the path does not start with /");
	for (const char *at = path, *next; at < end; at = next) {
		size_t start = normal.length;

		next = memchr(at + 1, '/', end - at - 1) ?: end;
		buf_add_text(&normal, "/");
		if (add_segment(at + 1, next, &normal, err) < 0)
			return -err->code;

		const char *text = buf_text(&normal), *segment = text + start + 1;
		if (check_segment(segment, err) < 0)
			return -err->code;
		folder = !*segment || streq(segment, ".") || streq(segment, "..");
		if (streq(segment, "..")) {
			if (start == 0)
				return refuse("a \"..\" above its root", err);
			normal.length = (const char *)memrchr(text, '/', start) - text;
		} else if (folder) {
			normal.length = start;
		}
	}
	if (folder)
		buf_add_text(&normal, "/");
	if (normal.length > URL_PATH_MAX)
		return refuse_length(err);
	*out = buf_take_text(&normal);
	return 0;
}

int url_path_parse_pattern(const char *text, char **out, struct error *err)
{
	autofree char *pattern = NULL;

	if (url_path_normalise(text, strlen(text), &pattern, err) < 0 || !pattern)
		return -err->code;
	for (const char *star = pattern; (star = strchr(star, '*')); star++) {
		if (star[1] && (star[-1] != '/' || star[1] != '/')) {
			error_set(err, EINVAL, "the path %s has a * inside a segment", text);
			return error_hint(err,
					  "one * stands for a whole segment, as in /v1/*/files, "
					  "or for all that remains, as in /v1/*");
		}
	}
	*out = take(pattern);
	return 0;
}

char *url_path_to_pattern(const char *path)
{
	struct buf pattern = { 0 };

	for (; *path; path++) {
		if (*path == '*')
			buf_add_text(&pattern, "%2A");
		else
			buf_add(&pattern, path, 1);
	}
	return buf_take_text(&pattern);
}
