/*
 * A sandbox's state folder, which only this program reads:
 *
 *   changes      the parcel that the guest last sent
 *   pending/     an apply or undo in progress; recovery rolls it back
 *   committed/   the same once it has taken effect; recovery finishes it
 *   last/        the same once it is finished
 *   scratch/     work in progress that nothing depends on
 *
 * The three folders of a transaction hold:
 *
 *   about.json   the name of its stage, a folder in the project, and whether it is an undo
 *   steps        each path before and after; in pending/, it means that files may have moved
 *   applied      a parcel of all that has been applied so far; missing if nothing
 *   previous     what `applied` was before
 */
#pragma once

#include "runtime/files/tree.h"

#define STATE_VERSION 1

/* Whether a transaction was interrupted. */
bool state_needs_recovery(int state);
/* Opens the parcels, and loads the tree. */
int state_load(int state, struct tree *tree, struct error *err);
/* Empties scratch/ and returns it. */
int state_scratch(int state, struct error *err);
/* Replaces `changes` with the parcel, if the whole of it is good. */
int state_receive(int state, struct parcel_reader *reader, struct error *err);

/* Opens a file that may be missing, which gives NULL. */
int state_open(int dir, const char *path, FILE **out, struct error *err);
/* Makes a file that was written durable. */
int state_flush(FILE *file, struct error *err);
/* A durable rename within one folder. */
int state_rename(int dir, const char *from, const char *to, struct error *err);
bool state_has(int dir, const char *path);
