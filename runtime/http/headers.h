/* The header fields of one request or reply, in order. It trusts none of them. */
#pragma once

#include "common/base.h"

#define HEADERS_MAX 256
/* Of a head as it arrives, with its first line. */
#define HEADERS_MAX_BYTES (64 * KIB)

/* A zeroed one is empty. */
struct headers {
	struct header {
		char *name, *value;
	} * items;
	size_t count;
};

#define HEADERS_FOREACH(item, headers)                       \
	for (const struct header *(item) = (headers)->items; \
	     (item) && (item) < (headers)->items + (headers)->count; (item)++)

/* Trims the value. Returns -EINVAL unless the name is a token and the value is text, or -E2BIG. */
int headers_add(struct headers *headers, const char *name, size_t name_length, const char *value,
		size_t value_length);
void headers_free(struct headers *headers);

size_t headers_count(const struct headers *headers, const char *name);
/* NULL unless there is exactly one. */
const char *headers_get(const struct headers *headers, const char *name);
/* Whether a field of this name lists the word. */
bool headers_list(const struct headers *headers, const char *name, const char *word);
/* Whether the field is for one connection only (RFC 9110, section 7.6.1). */
bool headers_is_hop(const struct headers *headers, const char *name);
/* Ignores case. The table ends with NULL. */
bool headers_among(const char *word, const char *const *table);
