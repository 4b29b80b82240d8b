#include "runtime/http/headers.h"

#include <ctype.h>

int headers_add(struct headers *headers, const char *name, size_t name_length, const char *value,
		size_t value_length)
{
	if (headers->count == HEADERS_MAX)
		return -E2BIG;
	if (name_length == 0)
		return -EINVAL;
	for (size_t i = 0; i < name_length; i++)
		if (!isalnum((uint8_t)name[i]) && (!name[i] || !strchr("!#$%&'*+-.^_`|~", name[i])))
			return -EINVAL;
	for (size_t i = 0; i < value_length; i++)
		if (iscntrl((uint8_t)value[i]) && value[i] != '\t')
			return -EINVAL;

	for (; value_length && isblank((uint8_t)*value); value_length--)
		value++;
	while (value_length && isblank((uint8_t)value[value_length - 1]))
		value_length--;
	headers->items = xreallocarray(headers->items, headers->count + 1, sizeof *headers->items);
	headers->items[headers->count++] =
		(struct header){ xstrndup(name, name_length), xstrndup(value, value_length) };
	return 0;
}

void headers_free(struct headers *headers)
{
	HEADERS_FOREACH(header, headers) {
		free(header->name);
		free(header->value);
	}
	free(headers->items);
	*headers = (struct headers){ 0 };
}

size_t headers_count(const struct headers *headers, const char *name)
{
	size_t count = 0;

	HEADERS_FOREACH(header, headers) {
		count += strcasecmp(header->name, name) == 0;
	}
	return count;
}

const char *headers_get(const struct headers *headers, const char *name)
{
	HEADERS_FOREACH(header, headers) {
		if (strcasecmp(header->name, name) == 0)
			return headers_count(headers, name) == 1 ? header->value : NULL;
	}
	return NULL;
}

bool headers_list(const struct headers *headers, const char *name, const char *word)
{
	size_t wanted = strlen(word);

	HEADERS_FOREACH(header, headers) {
		if (strcasecmp(header->name, name) != 0)
			continue;
		for (const char *item = header->value; *item; item += strspn(item, ", \t")) {
			size_t length = strcspn(item, ", \t");

			if (length == wanted && strncasecmp(item, word, length) == 0)
				return true;
			item += length;
		}
	}
	return false;
}

bool headers_among(const char *word, const char *const *table)
{
	while (*table && strcasecmp(word, *table) != 0)
		table++;
	return *table != NULL;
}

bool headers_is_hop(const struct headers *headers, const char *name)
{
	static const char *const always[] = {
		"Connection",
		"Keep-Alive",
		"Proxy-Authenticate",
		"Proxy-Authorization",
		"Proxy-Connection",
		"TE",
		"Trailer",
		"Transfer-Encoding",
		"Upgrade",
		NULL,
	};

	return headers_among(name, always) || headers_list(headers, "Connection", name);
}
