/* NULL-terminated vectors of owned strings, as execve takes them. NULL is the empty vector. */
#pragma once

#include "common/base.h"

#define STRV_FOREACH(item, vector) for (char *const *(item) = (vector); (item) && *(item); (item)++)

void strv_free(char ***vector);
#define autostrv CLEANUP(strv_free)

size_t strv_length(char *const *vector);
bool strv_contains(char *const *vector, const char *text);
void strv_add(char ***vector, const char *text);
PRINTF(2) void strv_addf(char ***vector, const char *format, ...);
void strv_extend(char ***vector, char *const *more);

/* For vectors of "NAME=value": the value of a name or NULL, and setting one entry. */
const char *strv_get_env(char *const *vector, const char *name);
void strv_set_env(char ***vector, const char *entry);
