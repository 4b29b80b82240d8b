/*
 * Writes the metadata of an EROFS filesystem whose file data follows it on the same disk. The bytes
 * depend on nothing but the tree. It trusts the tree, which has checked its input.
 */
#pragma once

#include "images/pack/draft.h"
#include "images/pack/tree.h"

/* In blocks, from the end of the metadata. */
struct erofs_data {
	uint32_t starts[IMAGE_MAX_LAYERS];
	uint32_t blocks;
};

/* Takes what tree_list gave. A tree can be written only once. */
void erofs_write(struct node *const *nodes, size_t count, const struct erofs_data *data,
		 struct draft *out);

/* A device number as EROFS stores it; false if Linux has no such number. */
bool erofs_device(uint64_t major, uint64_t minor, uint32_t *out);
