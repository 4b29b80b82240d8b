/*
 * Plans apply and undo against the project as it is now, then runs the plan as one transaction.
 * If anything is in conflict, all conflicts are listed, nothing is written, and the error is
 * EEXIST.
 */
#pragma once

#include "runtime/files/tree.h"

struct apply {
	int state, project;
	FILE *report;
	uint64_t done;   /* changes applied, or paths restored */
	uint64_t merged; /* how many of those the user had changed too */
};

int apply_selected(struct apply *apply, const struct tree *tree, struct error *err);
int apply_undo(struct apply *apply, struct error *err);
