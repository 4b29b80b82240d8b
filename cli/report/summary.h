/* A few lines on what a sandbox reached, was denied and changed. */
#pragma once

#include "cli/report/account.h"
#include "common/options.h"

#define SUMMARY_USUAL_MOST 5

extern const struct option_spec summary_options[];

/* Lists at most `most` findings of each topic. */
void summary_print(const struct account *account, size_t most, FILE *out);

int summary_check(const struct options *options, struct error *err);
/* Before a run: where the log stands, or NULL if no summary is to follow. */
char *summary_before_run(const struct options *options);
/* A failure here is not the task's, and changes nothing but what is printed. */
void summary_after_run(const struct options *options, const char *cursor, const char *name);
