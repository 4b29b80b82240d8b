/* Engines name a container with 64 hex digits, and show and accept the first 12 or more. */
#pragma once

#include "common/base.h"

#define SHORT_ID_LENGTH 12
#define SHORT_ID_WHOLE_LENGTH 64

static inline bool short_id_suits(const char *name, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (!name[i] || !strchr("0123456789abcdef", name[i]))
			return false;
	return length == SHORT_ID_WHOLE_LENGTH;
}

static inline bool short_id_matches(const char *name, size_t length, const char *typed)
{
	const size_t given = strlen(typed);

	return given >= SHORT_ID_LENGTH && given <= length && !memcmp(name, typed, given) &&
	       short_id_suits(name, length);
}

/* How much of a name to show in a column, for "%.*s". */
static inline int short_id_width(const char *name)
{
	return short_id_suits(name, strlen(name)) ? SHORT_ID_LENGTH : (int)strlen(name);
}
