/* The files of a sandbox's checkpoints (tree.h). Their bytes are trusted only once they are hashed.
 */
#pragma once

#include "daemon/checkpoint/tree.h"
#include "images/digest.h"

#define PART_MEMORY "memory"
#define PART_DISK "disk"
#define PART_STATE "state"

int files_make_folder(struct tree *tree, struct error *err);
/* Removes all that no step names, but for `index`. */
void files_sweep(const struct tree *tree, const char *index);

/* An empty file with no name, which is gone unless it is added. */
int files_draft(struct tree *tree, struct error *err);
/* Hashes a draft, and makes it that part of the step. */
int files_add(struct tree *tree, json_object *step, const char *part, int draft, struct error *err);
/* The same for a file elsewhere, which had this digest when it was sealed (images/stamp.h). */
int files_adopt(struct tree *tree, json_object *step, const char *part, const char *path,
		const struct digest *digest, struct error *err);
/* Gives another sandbox's tree the step's files too, once they are checked. No byte is copied. */
int files_share(const struct tree *from, json_object *step, struct tree *to, struct error *err);

/* Gives a descriptor for a part whose digest holds, or -EBADMSG. */
int files_open(const struct tree *tree, json_object *step, const char *part, struct error *err);
/* Adds one for each step of the chain with that part, from the last that depends on no other. */
int files_open_chain(const struct tree *tree, json_object *chain, const char *part, struct buf *fds,
		     struct error *err);
/* Writes a draft that stands for all of those, and gives its descriptor. */
int files_merge(struct tree *tree, json_object *chain, const char *part, struct error *err);
/* Relative to the sandbox's folder. */
NEVER_NULL char *files_path(json_object *step, const char *part);
