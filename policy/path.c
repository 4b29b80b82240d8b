#include "policy/path.h"

#include <ctype.h>
#include <limits.h>

#include "policy/core.h"

static char *tidy(const char *path, bool fold_parents)
{
	char *out = xcalloc(strlen(path) + 2, 1);
	size_t used = 0;

	for (size_t length; *(path += strspn(path, "/")); path += length) {
		length = strcspn(path, "/");
		if (fold_parents && length == 2 && after_prefix(path, "..")) {
			while (used > 0 && out[--used] != '/')
				continue;
		} else if (length > 1 || *path != '.') {
			out[used++] = '/';
			memcpy(out + used, path, length);
			used += length;
		}
	}
	if (used == 0)
		out[used++] = '/';
	out[used] = '\0';
	return out;
}

char *path_tidy(const char *path)
{
	return tidy(path, false);
}

static int check_length(const char *path, struct error *err)
{
	if (strlen(path) >= CORE_PATH_MAX)
		return error_set(err, ENAMETOOLONG, "%.60s... is longer than the limit of %d bytes",
				 path, CORE_PATH_MAX - 1);
	for (const char *part = path; *part; part += strcspn(part, "/"))
		if (strcspn(++part, "/") > NAME_MAX)
			return error_set(err, ENAMETOOLONG,
					 "the name %.60s... is longer than the limit of %d bytes",
					 part, NAME_MAX);
	return 0;
}

/* Forms that mean something to a shell or to Windows, and would be misread as relative paths. */
static const char *foreign_form(const char *text)
{
	if (!*text)
		return "it is empty";
	if (text[0] == '~' && text[1] && text[1] != '/')
		return "only ~/ is expanded, not ~NAME";
	if (text[0] == '$' || text[0] == '%')
		return "variables are not expanded";
	if (text[0] == '\\' || after_prefix(text, ".\\") || after_prefix(text, "..\\") ||
	    (isalpha((unsigned char)text[0]) && text[1] == ':'))
		return "it is a Windows path";
	return NULL;
}

int path_host(const char *text, const struct path_context *paths, char **out, struct error *err)
{
	const char *problem = foreign_form(text);
	const char *start = "/";

	if (problem) {
		error_set(err, EINVAL, "cannot use the path \"%s\": %s", text, problem);
		return error_hint(err, "start it with /, ~/ or ./");
	}
	if (*text != '/')
		start = !paths ? NULL : *text == '~' ? paths->home : paths->base;
	if (!start || *start != '/') {
		error_set(err, EINVAL, "cannot use the path \"%s\": %s", text,
			  *text == '~' ? "no home folder is known here"
				       : "there is no folder here for it to be relative to");
		return error_hint(err, "write the whole path, starting with /");
	}

	autofree char *joined = xasprintf("%s/%s", start, text + (*text == '~'));
	autofree char *path = path_tidy(joined);
	if (check_length(path, err) < 0)
		return -err->code;
	*out = take(path);
	return 0;
}

int path_guest(const char *text, char **out, struct error *err)
{
	autofree char *path = tidy(text, true);
	const char *problem = NULL;

	if (*text != '/')
		problem = "it does not start with /";
	else if (streq(path, "/"))
		problem = "it would hide the whole image";
	else if (core_path_within(path, "/proc") || core_path_within(path, "/sys"))
		problem = "/proc and /sys belong to the guest's kernel";
	for (const char *c = path; *c && !problem; c++)
		if (iscntrl((unsigned char)*c))
			problem = "it has a control character in it";
	if (problem) {
		error_set(err, EINVAL, "cannot use the target \"%s\": %s", text, problem);
		return error_hint(err, "name a place in the guest, such as /data");
	}
	if (check_length(path, err) < 0)
		return -err->code;
	*out = take(path);
	return 0;
}
