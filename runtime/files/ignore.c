#include "runtime/files/ignore.h"

#include <fnmatch.h>
#include <limits.h>

/* A rule is kept as one byte of these flags, then its pattern and a NUL. */
enum {
	NEGATED = 1,
	FOLDERS_ONLY = 2,
	ANCHORED = 4
};

static void parse_line(const char *line, size_t length, struct buf *rules)
{
	char flags = 0;

	if (length && line[length - 1] == '\r')
		length--;
	while (length && line[length - 1] == ' ' && (length < 2 || line[length - 2] != '\\'))
		length--;
	if (length == 0 || *line == '#')
		return;
	if (*line == '!') {
		flags |= NEGATED;
		line++, length--;
	}
	if (length && line[length - 1] == '/') {
		flags |= FOLDERS_ONLY;
		length--;
	}
	if (memchr(line, '/', length))
		flags |= ANCHORED;
	if (length && *line == '/')
		line++, length--;
	buf_add(rules, &flags, 1);
	buf_add(rules, line, length);
	buf_add(rules, "", 1);
}

void ignore_parse(const char *text, struct buf *rules)
{
	for (text = after_prefix(text, "\xef\xbb\xbf") ?: text; *text;) {
		size_t length = strcspn(text, "\n");

		parse_line(text, length, rules);
		text += length + (text[length] != '\0');
	}
}

static const char *next_name(const char *path)
{
	const char *end = strchrnul(path, '/');

	return *end ? end + 1 : end;
}

static bool first_names_match(const char *pattern, const char *path)
{
	char glob[PATH_MAX], name[NAME_MAX + 1];
	size_t glob_length = strcspn(pattern, "/"), name_length = strcspn(path, "/");

	if (glob_length >= sizeof glob || name_length >= sizeof name)
		return false;
	*(char *)mempcpy(glob, pattern, glob_length) = '\0';
	*(char *)mempcpy(name, path, name_length) = '\0';
	return fnmatch(glob, name, 0) == 0;
}

/* Only the latest "**" ever takes more names, so no path makes this exponential. */
static bool path_matches(const char *pattern, const char *path)
{
	const char *retry_pattern = NULL, *retry_path = NULL;

	while (*path) {
		if (streq(pattern, "**"))
			return true;
		if (after_prefix(pattern, "**/")) {
			retry_pattern = pattern += 3;
			retry_path = path;
		} else if (*pattern && first_names_match(pattern, path)) {
			pattern = next_name(pattern);
			path = next_name(path);
		} else if (retry_pattern) {
			pattern = retry_pattern;
			path = retry_path = next_name(retry_path);
		} else {
			return false;
		}
	}
	return !*pattern;
}

enum ignore_verdict ignore_match(const struct buf *rules, const char *path, bool is_folder)
{
	enum ignore_verdict verdict = IGNORE_UNDECIDED;
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;

	for (size_t at = 0; at < rules->length; at += strlen(rules->data + at + 1) + 2) {
		const char flags = rules->data[at], *pattern = rules->data + at + 1;

		if (flags & FOLDERS_ONLY && !is_folder)
			continue;
		if (flags & ANCHORED ? path_matches(pattern, path) : fnmatch(pattern, name, 0) == 0)
			verdict = flags & NEGATED ? IGNORE_NO : IGNORE_YES;
	}
	return verdict;
}
