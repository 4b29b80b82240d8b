#include "common/base.h"

#include <stdarg.h>
#include <stdio.h>

void close_fd(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(take_fd(fd));
	errno = saved;
}

void close_dir(DIR **dir)
{
	int saved = errno;

	if (*dir)
		closedir(take(*dir));
	errno = saved;
}

void free_pointer(void *pointer_to_pointer)
{
	void **pointer = pointer_to_pointer;

	free(take(*pointer));
}

static void *or_abort(void *memory)
{
	if (!memory) {
		fprintf(stderr, "%s: out of memory\n", program_invocation_short_name);
		abort();
	}
	return memory;
}

void *xcalloc(size_t count, size_t size)
{
	return or_abort(calloc(count ?: 1, size ?: 1));
}

void *xreallocarray(void *memory, size_t count, size_t size)
{
	return or_abort(reallocarray(memory, count ?: 1, size ?: 1));
}

char *xstrdup(const char *text)
{
	return text ? or_abort(strdup(text)) : NULL;
}

char *xstrndup(const char *text, size_t length)
{
	return or_abort(strndup(text, length));
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	return or_abort(length < 0 ? NULL : text);
}
