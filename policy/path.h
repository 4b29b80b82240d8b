/* Gives each path that a person wrote one spelling. It never looks at a file system. */
#pragma once

#include "policy/launch.h"

#define PATH_WORKSPACE "/workspace"

/*
 * Makes a host path absolute. It keeps each "..": after a link, only the file system knows where
 * that leads.
 */
int path_host(const char *text, const struct path_context *paths, char **out, struct error *err);
/* A place in the guest where something may be mounted. */
int path_guest(const char *text, char **out, struct error *err);
/* Drops the empty and "." parts of an absolute path. */
NEVER_NULL char *path_tidy(const char *path);
