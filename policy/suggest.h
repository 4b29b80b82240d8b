/*
 * The logic of `policy suggest`: the smallest launch policy that covers what one sandbox was seen
 * to do. It reads only what the host observed, and never suggests more than was granted.
 */
#pragma once

#include "policy/launch.h"

/* Distinct mount targets over a sandbox's life; memory does not grow with the number of records. */
#define SUGGEST_MAX_TARGETS 4096

struct suggestion;

NEVER_NULL struct suggestion *suggest_new(void);
void suggest_free(struct suggestion **suggestion);
#define autosuggest CLEANUP(suggest_free)

/* Takes the sandbox's audit records, oldest first, and passes over the kinds that it has no use
 * for. */
int suggest_feed(struct suggestion *suggestion, json_object *record, struct error *err);

/* {"policy": in file form, "notes": [what was narrowed or left out]}; -ENOENT with no launch. */
int suggest_finish(const struct suggestion *suggestion, json_object **out, struct error *err);
