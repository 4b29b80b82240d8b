#include "images/pull/challenge.h"

#include <ctype.h>

#define BLANK " \t"

static char *read_word(const char **cursor)
{
	size_t length = strcspn(*cursor, BLANK ",=");
	char *word = xstrndup(*cursor, length);

	for (char *c = word; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	*cursor += length;
	return word;
}

/* Some registries leave a URL unquoted, so a bare value runs to the next comma or blank. */
static char *read_value(const char **cursor)
{
	struct buf value = { 0 };
	const char *at = *cursor;
	bool quoted = *at == '"';

	for (at += quoted; *at && !strchr(quoted ? "\"" : BLANK ",", *at); at++) {
		at += quoted && at[0] == '\\' && at[1];
		buf_add(&value, at, 1);
	}
	*cursor = at + (quoted && *at);
	return buf_take_text(&value);
}

json_object *challenge_find(const char *header, const char *scheme)
{
	json_object *found = NULL;

	while (*(header += strspn(header, BLANK ","))) {
		autofree char *word = read_word(&header);

		header += strspn(header, BLANK);
		if (*header == '=') {
			header += 1 + strspn(header + 1, BLANK);
			autofree char *value = read_value(&header);

			if (found && !json_get(found, word))
				json_set_string(found, word, value);
		} else if (found) {
			break;
		} else if (strcasecmp(word, scheme) == 0) {
			found = json_object_new_object();
		}
	}
	return found;
}
