#include "common/base64.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

char *base64_encode(const void *data, size_t size)
{
	const uint8_t *bytes = data;
	char *text = xcalloc((size + 2) / 3 + 1, 4), *out = text;

	for (size_t at = 0; at < size; at += 3) {
		const size_t count = MIN(size - at, 3);
		uint32_t group = 0;

		for (size_t i = 0; i < count; i++)
			group |= (uint32_t)bytes[at + i] << (16 - 8 * i);
		for (size_t i = 0; i < 4; i++)
			*out++ = (char)(i <= count ? digits[group >> (18 - 6 * i) & 63] : '=');
	}
	return text;
}

bool base64_decode(const char *text, size_t length, struct buf *out)
{
	size_t count = 0, padding = 0;
	uint32_t group = 0;

	for (const char *c = text; c < text + length; c++) {
		const char *digit = memchr(digits, *c, sizeof digits - 1);

		if (*c == '\n' || *c == '\r')
			continue;
		if (*c == '=' ? count < 2 : !digit || padding)
			return false;
		padding += *c == '=';
		group = group << 6 | (digit ? (uint32_t)(digit - digits) : 0);
		if (++count < 4)
			continue;
		buf_add(out, (uint8_t[]){ group >> 16, group >> 8, group }, 3 - padding);
		count = 0;
	}
	return count == 0;
}
