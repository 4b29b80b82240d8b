/* What the self-test prints: lines as it goes, or one JSON document at its end. */
#pragma once

#include "selftest/check.h"

struct report_style {
	bool json, verbose;
};

void report_begin(struct report_style style, size_t selected, size_t all);
/* One updating line, if standard error is a terminal. NULL clears it. */
void report_progress(const char *doing);
void report_group(const struct group *group);
void report_heading(const char *heading);
void report_check(const struct check *check, const struct finding *finding, uint64_t milliseconds);
/* Returns the exit code. */
int report_end(void);
