/*
 * The stage is a folder in the project, so that files enter and leave the project by rename. Step N
 * has its new version there as "newN" until it moves in, and its old one as "oldN" once it has
 * moved out. Which of those exist is all that a rollback needs to know.
 */
#pragma once

#include "runtime/files/steps.h"

struct stage {
	int project, fd;
	const struct steps *steps;
};

/* Builds every new version, and writes each step to `journal`. The project stays as it is. */
int stage_prepare(const struct stage *stage, FILE *journal, struct error *err);
/* Fails, for the caller to roll back, if the project is no longer as the steps found it. */
int stage_move_in(const struct stage *stage, struct error *err);
/* May be interrupted and run again. */
int stage_roll_back(const struct stage *stage, struct error *err);
