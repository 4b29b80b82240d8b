#include "common/strv.h"

#include <stdarg.h>
#include <stdio.h>

void strv_free(char ***vector)
{
	STRV_FOREACH(item, *vector)
		free(*item);
	free(take(*vector));
}

size_t strv_length(char *const *vector)
{
	size_t length = 0;

	STRV_FOREACH(item, vector)
		length++;
	return length;
}

bool strv_contains(char *const *vector, const char *text)
{
	STRV_FOREACH(item, vector)
		if (streq(*item, text))
			return true;
	return false;
}

static void push(char ***vector, char *text)
{
	size_t length = strv_length(*vector);

	*vector = xreallocarray(*vector, length + 2, sizeof(char *));
	(*vector)[length] = text;
	(*vector)[length + 1] = NULL;
}

void strv_add(char ***vector, const char *text)
{
	push(vector, xstrdup(text));
}

void strv_addf(char ***vector, const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	if (length < 0)
		abort();
	push(vector, text);
}

void strv_extend(char ***vector, char *const *more)
{
	STRV_FOREACH(item, more)
		strv_add(vector, *item);
}

static ssize_t find_env(char *const *vector, const char *name, size_t length)
{
	STRV_FOREACH(item, vector)
		if (strncmp(*item, name, length) == 0 && (*item)[length] == '=')
			return item - vector;
	return -1;
}

const char *strv_get_env(char *const *vector, const char *name)
{
	ssize_t index = find_env(vector, name, strlen(name));

	return index < 0 ? NULL : vector[index] + strlen(name) + 1;
}

void strv_set_env(char ***vector, const char *entry)
{
	ssize_t index = find_env(*vector, entry, strcspn(entry, "="));

	if (index < 0) {
		strv_add(vector, entry);
		return;
	}
	free((*vector)[index]);
	(*vector)[index] = xstrdup(entry);
}
