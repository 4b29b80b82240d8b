/*
 * Writes the commits that a guest made as a git bundle. Only refs and object files are read, and
 * the bundle is packed afresh, so it holds nothing that its refs do not reach.
 */
#pragma once

#include "runtime/files/tree.h"

struct bundle_counts {
	uint64_t refs, commits;
};

/* `scratch` is the path of an empty folder. -ENOENT: no ref was made or moved. */
int bundle_write(const struct tree *tree, const char *scratch, FILE *out,
		 struct bundle_counts *counts, struct error *err);
