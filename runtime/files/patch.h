/* Shows one change as git would. Paths and lines are a guest's, so they are escaped. */
#pragma once

#include "runtime/files/tree.h"

enum patch_colour {
	PATCH_PLAIN,
	PATCH_BOLD,
	PATCH_RED,
	PATCH_GREEN,
	PATCH_YELLOW,
	PATCH_CYAN
};

struct patch_output {
	FILE *stream; /* NULL only counts */
	bool colour;
};

struct patch_counts {
	uint64_t added, removed; /* lines */
	bool binary;             /* or too large */
};

/* Prints a line, adding its end. */
PRINTF(3)
void patch_line(const struct patch_output *out, enum patch_colour colour, const char *format, ...);
/* Folders have no patch. */
int patch_show(const struct patch_output *out, const struct item *item, struct patch_counts *counts,
	       struct error *err);
