/* From saved bytes to characters: encodings, line ends, and the escapes in strings. */
#include <ctype.h>

#include "common/text.h"
#include "policy/config.h"

struct encoding {
	size_t width; /* bytes in a code unit */
	bool big_endian;
};

/* UTF-32 comes first, because its little-endian mark starts with that of UTF-16. */
static const struct encoding wide_encodings[] = {
	{ 4, false },
	{ 4, true },
	{ 2, false },
	{ 2, true },
};

static uint32_t unit_at(const struct encoding *encoding, const char *bytes)
{
	uint32_t unit = 0;

	for (size_t i = 0; i < encoding->width; i++)
		unit = unit << 8 |
		       (uint8_t)bytes[encoding->big_endian ? i : encoding->width - 1 - i];
	return unit;
}

/* With no mark, the zeros around the first character, which is ASCII, give the encoding away. */
static const struct encoding *find_wide_encoding(const char *bytes, size_t length)
{
	for (size_t i = 0; i < ARRAY_LEN(wide_encodings); i++) {
		const struct encoding *encoding = &wide_encodings[i];
		uint32_t first = length >= encoding->width ? unit_at(encoding, bytes) : 0;

		if (first == 0xfeff || (first > 0 && first < 0x80))
			return encoding;
	}
	return NULL;
}

static bool is_surrogate(uint32_t unit)
{
	return unit >= 0xd800 && unit <= 0xdfff;
}

/* Returns 0 unless the two units are a pair. */
static uint32_t join_surrogates(uint32_t high, uint32_t low)
{
	if (high >> 10 != 0xd800 >> 10 || low >> 10 != 0xdc00 >> 10)
		return 0;
	return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

static void add_utf8(struct buf *out, uint32_t point)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	buf_add(out, &(uint8_t){ leads[more] | point >> 6 * more }, 1);
	while (more-- > 0)
		buf_add(out, &(uint8_t){ 0x80 | (point >> 6 * more & 0x3f) }, 1);
}

/* What is not a character becomes a NUL, which the caller refuses with its line. */
static void narrow(const struct encoding *encoding, const char *bytes, size_t length,
		   struct buf *out)
{
	size_t width = encoding->width;

	for (size_t at = 0; at + width <= length; at += width) {
		uint32_t point = unit_at(encoding, bytes + at);

		if (is_surrogate(point) && width == 2 && at + 2 * width <= length) {
			at += width;
			point = join_surrogates(point, unit_at(encoding, bytes + at));
		}
		add_utf8(out, is_surrogate(point) || point > 0x10ffff ? 0 : point);
	}
	/* A tool that knows only bytes may have added a line end; anything else is damage. */
	for (size_t at = length - length % width; at < length; at++)
		buf_add(out, bytes[at] == '\n' || bytes[at] == '\0' ? "\n" : "?", 1);
}

int config_decode(const char *bytes, size_t length, struct buf *text, struct error *err)
{
	const struct encoding *encoding = find_wide_encoding(bytes, length);
	autobuf struct buf utf8 = { 0 };
	size_t line = 1;

	if (encoding) {
		narrow(encoding, bytes, length, &utf8);
		bytes = buf_text(&utf8);
		length = utf8.length;
	}
	/* Padding, and the end-of-file character of DOS tools. */
	while (length > 0 && (bytes[length - 1] == '\0' || bytes[length - 1] == '\x1a'))
		length--;
	for (size_t at = 0; at < length; at++) {
		char c = bytes[at];

		if (c == '\0') {
			error_set(err, EINVAL, "line %zu: this is not text", line);
			return error_hint(err, "save the file as plain text, in UTF-8");
		}
		if (c == '\r' && at + 1 < length && bytes[at + 1] == '\n')
			continue;
		buf_add(text, c == '\r' ? "\n" : &c, 1);
		line += c == '\r' || c == '\n';
	}
	return 0;
}

/* Reads \uXXXX. Returns 0, which no string may hold, if there is none. */
static uint32_t read_unit(const char **cursor)
{
	const char *digits = after_prefix(*cursor, "\\u");
	char copy[5] = "";

	if (!digits)
		return 0;
	for (size_t i = 0; i < 4; i++) {
		if (!isxdigit((unsigned char)digits[i]))
			return 0;
		copy[i] = digits[i];
	}
	*cursor = digits + 4;
	return strtoul(copy, NULL, 16);
}

static int read_escape(const char **cursor, struct buf *out, struct error *err)
{
	static const char letters[] = "\"'\\/bfnrt", meanings[] = "\"'\\/\b\f\n\r\t";
	const char *start = *cursor;
	const char *letter = start[1] ? strchr(letters, start[1]) : NULL;

	if (letter) {
		buf_add(out, &meanings[letter - letters], 1);
		*cursor += 2;
		return 0;
	}

	uint32_t point = read_unit(cursor);
	if (is_surrogate(point))
		point = join_surrogates(point, read_unit(cursor));
	if (point == 0) {
		error_set(err, EINVAL, "%.*s does not stand for a character",
			  *cursor > start ? 6 : 2, start);
		return error_hint(err, "paths use /, and a real backslash is written \\\\");
	}
	add_utf8(out, point);
	return 0;
}

int config_read_string(const char **cursor, struct buf *out, struct error *err)
{
	char quote = *(*cursor)++;

	while (**cursor != quote) {
		if (**cursor == '\0' || **cursor == '\n') {
			error_set(err, EINVAL, "a string is not closed");
			return error_hint(err, "end it on the same line, with a straight %c",
					  quote);
		}
		if (**cursor != '\\')
			buf_add(out, (*cursor)++, 1);
		else if (read_escape(cursor, out, err) < 0)
			return -err->code;
	}
	(*cursor)++;

	/* Guessing a code page could name another file than the one that was meant. */
	autofree char *checked = text_to_utf8(buf_text(out));
	if (!streq(checked, buf_text(out))) {
		error_set(err, EINVAL, "\"%s\" is not UTF-8", checked);
		return error_hint(err, "save the file as UTF-8");
	}
	return 0;
}
