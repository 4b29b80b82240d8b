/* Counts the times that a ceiling held the sandbox back, and records them ever more rarely. */
#pragma once

#include "policy/ceiling.h"

void hit_note(const struct ceiling *ceiling, uint64_t count);
/* Records now what has only been counted. */
void hit_flush(void);
/* The totals, by the name of each ceiling that has any. */
json_object *hit_counts(void);
