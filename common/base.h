/*
 * What every file uses: scope-bound cleanup, and allocation that cannot fail. Sizes that come from
 * outside are bounded before they reach an allocation, so running out of memory ends the process.
 */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* its MIN and MAX evaluate an argument twice */
#include <unistd.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define UNUSED __attribute__((unused))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* Each of these three releases its argument if it is held, marks it empty, and keeps errno. */
void close_fd(int *fd);
void close_dir(DIR **dir);
void free_pointer(void *pointer_to_pointer);

#define autoclose CLEANUP(close_fd)
#define autodir CLEANUP(close_dir)
#define autofree CLEANUP(free_pointer)

/* take and take_fd pass ownership out of a variable. */
#define take(variable)                                    \
	({                                                \
		__typeof__(variable) taken_ = (variable); \
		(variable) = NULL;                        \
		taken_;                                   \
	})

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline bool streq(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

/* Returns what follows the prefix, or NULL if the text does not start with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

#define NEVER_NULL __attribute__((returns_nonnull))

NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xreallocarray(void *memory, size_t count, size_t size);
NEVER_NULL char *xstrndup(const char *text, size_t length);
NEVER_NULL PRINTF(1) char *xasprintf(const char *format, ...);
/* NULL gives NULL. */
char *xstrdup(const char *text);
