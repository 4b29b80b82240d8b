/*
 * Decides what each change is: withheld, ignored, or to be shown and applied. diff and apply both
 * act on the selection that is made here, which is why they agree.
 */
#pragma once

#include "common/json.h"
#include "images/digest.h"
#include "runtime/files/tree.h"

int review_classify(struct tree *tree, struct error *err);
/* With no paths, selects all that is not ignored. `all`, or a path, brings in ignored files too. */
int review_select(struct tree *tree, char *const *paths, bool all, struct error *err);

/* A folder that comes or goes with its contents is not a change of its own. */
bool review_counts(const struct item *item);
bool review_drops_setid(const struct item *item);
const char *review_reason(enum withheld withheld);

/* The item's marks, with those that the project's own folder has now. */
unsigned review_host_marks(const struct item *item, int project);
bool review_is_repository(unsigned marks);

/* Covers all that the guest changed outside any .git, applied or not, and no timestamp. */
int review_digest(const struct tree *tree, struct digest *out, struct error *err);
/* Sets "changes", "ignored", "withheld", "repository" and "refs". */
int review_tally(const struct tree *tree, bool skip_selected, json_object *result,
		 struct error *err);
