/* The grammar: JSON, with comments, trailing commas, single quotes and bare keys. */
#include <ctype.h>
#include <math.h>

#include "policy/config.h"

struct parser {
	const char *at;
	size_t line, values;
	struct error *err;
};

/* What editors, web pages and joined files leave between tokens. */
static const char *const blanks[] = {
	" ",      "\t",     "\n",     "\f",     "\v",     "\u00a0", "\u2002", "\u2003",
	"\u2007", "\u2009", "\u200b", "\u202f", "\u2060", "\u3000", "\ufeff", NULL,
};

static const char *const curly_quotes[] = {
	"\u201c", "\u201d", "\u201e", "\u2018", "\u2019", "\u00ab", "\x93", "\x94", NULL,
};

static const char *after_any(const char *text, const char *const *prefixes)
{
	const char *rest = NULL;

	while (*prefixes && !rest)
		rest = after_prefix(text, *prefixes++);
	return rest;
}

static int skip_blanks(struct parser *p)
{
	for (;;) {
		const char *end = after_any(p->at, blanks);

		/* A code fence comes along when a file is copied from a chat or a README. */
		if (*p->at == '#' || after_prefix(p->at, "//") || after_prefix(p->at, "```")) {
			end = strchrnul(p->at, '\n');
		} else if (after_prefix(p->at, "/*")) {
			end = strstr(p->at + 2, "*/");
			if (!end) {
				error_set(p->err, EINVAL, "a comment is not closed");
				return error_hint(p->err, "end it with */");
			}
			end += 2;
		}
		if (!end)
			return 0;
		for (; p->at < end; p->at++)
			p->line += *p->at == '\n';
	}
}

static int unexpected(struct parser *p, const char *expected, const char *hint)
{
	if (after_any(p->at, curly_quotes)) {
		error_set(p->err, EINVAL, "found a curly quote");
		return error_hint(p->err, "use straight quotes: \"");
	}
	if (!*p->at) {
		error_set(p->err, EINVAL, "expected %s, but the file ends", expected);
	} else {
		int shown = MIN(strcspn(p->at, "\n"), 40);

		error_set(p->err, EINVAL, "expected %s, found: %.*s", expected, shown, p->at);
	}
	return error_hint(p->err, "%s", hint);
}

static bool at_quote(const struct parser *p)
{
	return *p->at == '"' || *p->at == '\'';
}

static size_t word_length(const char *text)
{
	size_t length = 0;

	while (isalnum((unsigned char)text[length]) ||
	       (text[length] && strchr("_$.+-", text[length])))
		length++;
	return length;
}

/* Returns NULL for anything but a decimal number. "010" is left out: it may be meant as octal. */
static json_object *to_number(const char *word)
{
	const char *digits = word + (*word == '-' || *word == '+');
	char *end;

	if (word[strspn(word, "0123456789+-.eE")] ||
	    (digits[0] == '0' && isdigit((unsigned char)digits[1])))
		return NULL;
	errno = 0;
	long long whole = strtoll(word, &end, 10);
	if (!*end && errno == 0)
		return json_object_new_int64(whole);

	double real = strtod(word, &end);
	return *end || !isfinite(real) ? NULL : json_object_new_double(real);
}

static int parse_word(struct parser *p, json_object **out)
{
	size_t length = word_length(p->at);
	autofree char *word = xstrndup(p->at, length);

	if (length == 0)
		return unexpected(p, "a value", "text goes in double quotes");
	if (streq(word, "true") || streq(word, "false"))
		*out = json_object_new_boolean(*word == 't');
	else if (!streq(word, "null") && !(*out = to_number(word))) {
		int shown = MIN(strcspn(p->at, " \t,]}\n"), 200);

		error_set(p->err, EINVAL, "%.*s is not a JSON value", shown, p->at);
		return error_hint(p->err, "text goes in double quotes: \"%.*s\"", shown, p->at);
	}
	p->at += length;
	return 0;
}

static int parse_key(struct parser *p, json_object *object, struct buf *key)
{
	if (at_quote(p)) {
		if (config_read_string(&p->at, key, p->err) < 0)
			return -EINVAL;
	} else if (isdigit((unsigned char)*p->at) && p->at[-1] == ',') {
		error_set(p->err, EINVAL, "a number has a comma in it");
		return error_hint(p->err, "write a decimal point and no separators, such as 1.5");
	} else if (word_length(p->at) > 0) {
		buf_add(key, p->at, word_length(p->at));
		p->at += key->length;
	} else {
		return unexpected(p, "a key or }", "look for a stray comma or a missing }");
	}

	if (json_object_object_get_ex(object, buf_text(key), NULL)) {
		error_set(p->err, EINVAL, "duplicate key \"%s\"", buf_text(key));
		return error_hint(p->err, "it is also on line %zu; keep one of the two",
				  config_key_line(object, buf_text(key)));
	}
	config_set_member_line(object, buf_text(key), p->line);
	if (skip_blanks(p) < 0)
		return -EINVAL;
	if (*p->at != ':')
		return unexpected(p, "a colon", "write \"key\": value");
	p->at++;
	return skip_blanks(p);
}

/* NOLINTBEGIN(misc-no-recursion): CONFIG_MAX_DEPTH bounds it. */
static int parse_value(struct parser *p, int depth, json_object **out);

static int parse_member(struct parser *p, int depth, json_object *container)
{
	bool keyed = json_object_is_type(container, json_type_object);
	autobuf struct buf key = { 0 };
	autojson json_object *value = NULL;

	if (++p->values > CONFIG_MAX_VALUES) {
		error_set(p->err, EINVAL, "more than the limit of %d values", CONFIG_MAX_VALUES);
		return error_hint(p->err, "check that this is the policy file");
	}
	if (!keyed)
		config_set_member_line(container, NULL, p->line);
	else if (parse_key(p, container, &key) < 0)
		return -EINVAL;
	if (parse_value(p, depth, &value) < 0)
		return -EINVAL;
	if ((keyed ? json_object_object_add(container, buf_text(&key), take(value))
		   : json_object_array_add(container, take(value))) < 0)
		abort();
	return 0;
}

static int parse_container(struct parser *p, int depth, json_object **out)
{
	char closer = *p->at++ == '{' ? '}' : ']';

	if (depth > CONFIG_MAX_DEPTH) {
		error_set(p->err, EINVAL, "nested deeper than the limit of %d levels",
			  CONFIG_MAX_DEPTH);
		return error_hint(p->err, "look for brackets that are not closed");
	}
	*out = closer == '}' ? json_object_new_object() : json_object_new_array();
	config_set_line(*out, p->line);

	while (skip_blanks(p) == 0) {
		if (*p->at == closer) {
			p->at++;
			return 0;
		}
		if (parse_member(p, depth, *out) < 0 || skip_blanks(p) < 0)
			break;
		if (*p->at == ',')
			p->at++;
		else if (*p->at != closer)
			return unexpected(
				p, closer == '}' ? "a comma or }" : "a comma or ]",
				"look just before it for a missing comma, quote or bracket");
	}
	return -EINVAL;
}

/* The caller frees *out, also after a failure. */
static int parse_value(struct parser *p, int depth, json_object **out)
{
	autobuf struct buf text = { 0 };

	if (*p->at == '{' || *p->at == '[')
		return parse_container(p, depth + 1, out);
	if (!at_quote(p))
		return parse_word(p, out);
	if (config_read_string(&p->at, &text, p->err) < 0)
		return -EINVAL;
	*out = json_object_new_string(buf_text(&text));
	return 0;
}
/* NOLINTEND(misc-no-recursion) */

static int parse_document(struct parser *p, json_object **out)
{
	if (skip_blanks(p) < 0)
		return -EINVAL;
	/* An empty file may be one that was cut short, so it does not count as {}. */
	if (*p->at != '{')
		return unexpected(p, "{", "a policy is one JSON object; the smallest is {}");
	if (parse_value(p, 0, out) < 0 || skip_blanks(p) < 0)
		return -EINVAL;
	if (*p->at)
		return unexpected(p, "the end of the file",
				  "a policy is one JSON object; look for a } that comes too early");
	return 0;
}

/* A syntax error quotes its line, which must not give away the password in a proxy's URL. */
static void hide_password(const char *text, size_t line, struct error *err)
{
	for (; line > 1 && strchr(text, '\n'); line--)
		text = strchr(text, '\n') + 1;

	autofree char *copy = xstrndup(text, strcspn(text, "\n"));
	if (!strchr(strstr(copy, "://") ?: "", '@'))
		return;
	error_set(err, EINVAL,
		  "a syntax error, in a line that is not shown as it may hold a password");
	error_hint(err, "look for a missing quote, colon or comma, or a key that is there twice");
}

int config_parse(const char *bytes, size_t length, json_object **out, struct error *err)
{
	autobuf struct buf text = { 0 };
	autojson json_object *value = NULL;

	if (length > CONFIG_MAX_BYTES) {
		error_set(err, EFBIG, "the file is larger than the limit of %zu bytes",
			  (size_t)CONFIG_MAX_BYTES);
		return error_hint(err, "check that this is the policy file");
	}
	if (config_decode(bytes, length, &text, err) < 0)
		return -err->code;

	struct parser parser = { .at = buf_text(&text), .line = 1, .err = err };
	if (parse_document(&parser, &value) < 0) {
		hide_password(buf_text(&text), parser.line, err);
		return error_wrap(err, "line %zu", parser.line);
	}
	*out = take(value);
	return 0;
}
