/* The path of an HTTP request, in the one spelling that rules are matched against. */
#pragma once

#include "common/error.h"

#define URL_PATH_MAX 8192 /* bytes, before and after normalising */

/*
 * Takes a path with no query. Resolves dot segments and doubled slashes, decodes what needs no
 * encoding, and refuses what servers read in different ways, such as %2f, %00, a backslash or
 * "..;". A request that a rule allowed must be sent with the result, which the caller frees.
 */
int url_path_normalise(const char *path, size_t length, char **out, struct error *err);

/* A normal path in which "*" is one whole segment or, at the very end, all that remains. */
int url_path_parse_pattern(const char *text, char **out, struct error *err);
bool url_path_matches(const char *pattern, const char *path);
/* The pattern that matches this normal path and no more. */
NEVER_NULL char *url_path_to_pattern(const char *path);
