/*
 * Parses a command line into data, from the same tables that its help is printed from. Unlike
 * getopt_long it takes no abbreviations, which a later option could make ambiguous.
 */
#pragma once

#include <stdio.h>

#include "common/error.h"

#define OPTION_MAX_GROUPS 12

/* A group of these ends with a NULL name. */
struct option_spec {
	const char *name;
	char letter;       /* 0 for none */
	const char *value; /* what the value is called; NULL for a flag */
	const char *help;  /* NULL hides it */
};

struct option_use {
	const char *name;
	const char *value; /* "" for a flag */
};

struct options {
	struct option_use *uses; /* in the order given */
	size_t use_count;
	char **args; /* the rest, NULL-terminated; the strings are the command line's own */
	size_t arg_count;
};

enum options_end {
	OPTIONS_ANYWHERE,
	OPTIONS_BEFORE_ARGS
};

/* `groups` ends with NULL, or after OPTION_MAX_GROUPS. "--help" and "-h" are always known. */
int options_parse(char *const *words, const struct option_spec *const *groups, enum options_end end,
		  struct options *options, struct error *err);
void options_free(struct options *options);

/* The last value that was given, or NULL. */
const char *options_get(const struct options *options, const char *name);
bool options_has(const struct options *options, const char *name);

void options_print_help(const struct option_spec *const *groups, FILE *out);
