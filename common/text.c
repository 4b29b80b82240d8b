#include "common/text.h"

#include <ctype.h>

#include "common/strv.h"

/* Returns the length of the well-formed UTF-8 sequence at `bytes`, or 0. */
static size_t decode(const uint8_t *bytes, size_t length, uint32_t *point)
{
	static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };

	*point = bytes[0];
	if (bytes[0] < 0x80)
		return 1;
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;

	size_t size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
	if (size > length)
		return 0;
	*point &= 0x7fU >> size;
	for (size_t i = 1; i < size; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		*point = *point << 6 | (bytes[i] & 0x3f);
	}
	bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
	return *point < smallest[size] || *point > 0x10ffff || surrogate ? 0 : size;
}

static bool misleads(uint32_t point)
{
	static const uint32_t ranges[][2] = {
		{ 0x80, 0x9f },     /* C1 controls */
		{ 0x61c, 0x61c },   /* Arabic letter mark */
		{ 0x200b, 0x200f }, /* zero width, direction marks */
		{ 0x2028, 0x202e }, /* line separators, direction overrides */
		{ 0x2060, 0x2069 }, /* invisible operators, direction isolates */
		{ 0xfeff, 0xfeff }, { 0xe0000, 0xe007f }, /* tags */
	};

	for (size_t i = 0; i < ARRAY_LEN(ranges); i++)
		if (point >= ranges[i][0] && point <= ranges[i][1])
			return true;
	return false;
}

static char *escape(const char *bytes, size_t length, bool controls)
{
	struct buf out = { 0 };

	for (size_t at = 0; at < length;) {
		uint32_t point;
		size_t size = decode((const uint8_t *)bytes + at, length - at, &point);

		if (controls && size && (point == '\n' || point == '\t'))
			buf_add_text(&out, point == '\n' ? "\\n" : "\\t");
		else if (size == 0 || (controls && (point < 0x20 || point == 0x7f)))
			buf_printf(&out, "\\x%02x", (uint8_t)bytes[at]);
		else if (controls && misleads(point))
			buf_printf(&out, point > 0xffff ? "\\U%08x" : "\\u%04x", point);
		else
			buf_add(&out, bytes + at, size);
		at += size ?: 1;
	}
	return buf_take_text(&out);
}

char *text_escape_bytes(const char *bytes, size_t length)
{
	return escape(bytes, length, true);
}

char *text_escape(const char *text)
{
	return escape(text, strlen(text), true);
}

char *text_to_utf8(const char *text)
{
	return escape(text, strlen(text), false);
}

char *text_to_utf8_json(const char *json)
{
	struct buf out = { 0 };

	for (size_t at = 0, length = strlen(json); at < length;) {
		uint32_t point;
		size_t size = 0;

		while (json[at + size] >= ' ' && json[at + size] < 0x7f)
			size++;
		if (size > 0) {
			buf_add(&out, json + at, size);
			at += size;
			continue;
		}
		size = decode((const uint8_t *)json + at, length - at, &point);
		if (size == 0)
			buf_add_text(&out, "\\ufffd");
		else if (point > 0xffff && misleads(point))
			buf_printf(&out, "\\u%04x\\u%04x", 0xd7c0 + (point >> 10),
				   0xdc00 + (point & 0x3ff));
		else if (misleads(point) || point == 0x7f || (point < 0x20 && point != '\n'))
			buf_printf(&out, "\\u%04x", point);
		else
			buf_add(&out, json + at, size);
		at += size ?: 1;
	}
	return buf_take_text(&out);
}

void text_disarm(int *state, const char *bytes, size_t length, struct buf *out)
{
	/* The C1 controls are this byte and one from 0x80 to 0x9f, so it is held back to see. */
	const int lead = 0xc2;

	for (size_t i = 0; i < length; i++) {
		int byte = (uint8_t)bytes[i];
		bool c1 = *state == lead && byte >= 0x80 && byte <= 0x9f;

		if (*state == lead && !c1)
			buf_printf(out, "%c", lead);
		if (c1 || byte == 0x7f ||
		    (byte < 0x20 && byte != '\n' && byte != '\r' && byte != '\t'))
			buf_printf(out, "\\x%02x", byte);
		else if (byte != lead)
			buf_add(out, &bytes[i], 1);
		*state = byte;
	}
	if (length == 0 && *state == lead)
		buf_printf(out, "\\x%02x", lead);
}

size_t text_whole_characters(const char *bytes, size_t length)
{
	for (size_t back = 1; back <= MIN(length, 3); back++) {
		const uint8_t byte = (uint8_t)bytes[length - back];

		if (byte >= 0xc0)
			return back < (byte < 0xe0   ? 2
				       : byte < 0xf0 ? 3
						     : 4)
				       ? length - back
				       : length;
		if (byte < 0x80)
			break;
	}
	return length;
}

static bool needs_quotes(const char *word)
{
	for (const char *c = word; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("@%+=:,./-_", *c))
			return true;
	return !*word;
}

char *text_command(char *const *words)
{
	autobuf struct buf line = { 0 };

	STRV_FOREACH(word, words) {
		const char *quote = needs_quotes(*word) ? "'" : "";

		buf_printf(&line, "%s%s", word == words ? "" : " ", quote);
		for (const char *c = *word; *c; c++)
			buf_add(&line, *c == '\'' ? "'\\''" : c, *c == '\'' ? 4 : 1);
		buf_add_text(&line, quote);
	}
	return text_escape(buf_text(&line));
}

static const char digits[] = "0123456789abcdef";

void text_to_hex(const void *bytes, size_t size, char *out)
{
	const uint8_t *in = bytes;

	for (size_t i = 0; i < size; i++) {
		*out++ = digits[in[i] >> 4];
		*out++ = digits[in[i] & 15];
	}
	*out = '\0';
}

bool text_from_hex(const char *hex, void *out, size_t size)
{
	uint8_t *bytes = out;

	if (strspn(hex, digits) != 2 * size || hex[2 * size])
		return false;
	for (size_t i = 0; i < size; i++, hex += 2)
		bytes[i] =
			(strchr(digits, hex[0]) - digits) << 4 | (strchr(digits, hex[1]) - digits);
	return true;
}

size_t text_distance(const char *a, const char *b)
{
	enum {
		LONGEST = 64
	};
	size_t rows = strnlen(a, LONGEST), columns = strnlen(b, LONGEST);
	uint8_t cost[LONGEST + 1][LONGEST + 1];

	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			if (i == 0 || j == 0) {
				cost[i][j] = i + j;
				continue;
			}
			int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;

			best = MIN(best, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[rows][columns];
}
