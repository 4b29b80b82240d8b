/* Reads the branches, tags and HEAD of the project's .git from a tree. All of it is hostile. */
#pragma once

#include "runtime/files/tree.h"

#define REFS_MAX_NAME 255

struct ref {
	char name[REFS_MAX_NAME + 1]; /* not checked against git's rules */
	char id[64 + 1];              /* 40 or 64 hexadecimal digits */
};

/*
 * Adds a struct ref for each that the guest made or moved. What is malformed is passed over.
 * -EFBIG: there are too many to tell.
 */
int refs_changed(const struct tree *tree, struct buf *out, struct error *err);
