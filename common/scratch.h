/*
 * Makes a scratch disk what a chain of its snapshots says it was.
 *
 * A disk that is nearly so already is patched in place. The blocks that differ go into a file
 * beside it, which gets its name only when it is whole, and loses it only when the disk has them
 * all. So wherever the power is cut, the disk is either as it was, or has a patch to finish before
 * any use.
 */
#pragma once

#include "common/snapshot.h"

/* Onto a disk of the chain's size. The filesystem shares the blocks if it can. Durable. */
int scratch_write(const struct snapshot_chain *chain, int disk, struct error *err);

/* Gives a file with no name yet. `differing` has a bit for each block, in whole words. */
int scratch_draft_patch(int folder, const struct snapshot_chain *chain, const uint8_t *differing,
			struct error *err);
/* Nothing may write to the disk from here on, until the patch is finished. */
int scratch_commit_patch(int folder, int draft, struct error *err);
/* Does nothing if there is no patch. */
int scratch_finish_patch(int folder, int disk, struct error *err);

/* Makes that file of the folder its scratch disk. */
int scratch_replace(int folder, const char *name, struct error *err);
