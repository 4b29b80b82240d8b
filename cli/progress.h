/*
 * One updating line on standard error, if that is a terminal and we are in its foreground: a bar
 * where the daemon reports progress, and else a spinner once it has been silent for a moment.
 */
#pragma once

#include "common/base.h"

/* What the spinner says from now on; NULL for no spinner. Returns what it said before. */
const char *progress_expect(const char *label);
/* Shows escaped text until the next call. NULL clears the line. */
void progress_show(const char *text);
