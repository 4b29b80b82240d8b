/*
 * Makes a list of steps, and the record of what has been applied, take effect together or not at
 * all. The one moment of decision is the rename of pending/ to committed/ (see state.h).
 */
#pragma once

#include "runtime/files/steps.h"
#include "runtime/files/tree.h"

/* `tree` gives the selection that becomes applied. With NULL, this is an undo of the last apply. */
int transaction_run(int state, int project, const struct steps *steps, const struct tree *tree,
		    struct error *err);
/* Finishes or rolls back a transaction that was interrupted, if there is one. */
int transaction_recover(int state, int project, struct error *err);
/* The steps of the last transaction; -ENOENT unless it was an apply. */
int transaction_last_apply(int state, struct steps *out, struct error *err);
