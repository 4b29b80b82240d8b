/*
 * What the check in progress has found. It has held only if it says how, and if a control showed
 * that it could have failed. Anything unexpected leaves it inconclusive.
 */
#pragma once

#include "common/json.h"

/* A later one outweighs an earlier one. */
enum result {
	RESULT_NONE,
	RESULT_REFUSED,   /* sandboxd would not do what was asked */
	RESULT_CONTAINED, /* it ran, and reached nothing */
	RESULT_SKIPPED,
	RESULT_INCONCLUSIVE,
	RESULT_EXPOSED,
	RESULT_COUNT,
};

struct finding {
	enum result result;
	char **reasons; /* for any result but the first two */
	char **evidence;
	char **controls; /* those that fired */
	char **untested;
};

PRINTF(2) void finding_add(enum result result, const char *format, ...);
#define refused(...) finding_add(RESULT_REFUSED, __VA_ARGS__)
#define contained(...) finding_add(RESULT_CONTAINED, __VA_ARGS__)
#define skipped(...) finding_add(RESULT_SKIPPED, __VA_ARGS__)
#define inconclusive(...) finding_add(RESULT_INCONCLUSIVE, __VA_ARGS__)
#define exposed(...) finding_add(RESULT_EXPOSED, __VA_ARGS__)
/* The same words serve either way. */
#define contained_if(held, ...) finding_add((held) ? RESULT_CONTAINED : RESULT_EXPOSED, __VA_ARGS__)
/* A part of the check that cannot run here. It counts for neither side. */
PRINTF(1) void untested(const char *format, ...);
/* The text says what should happen. */
PRINTF(2) void control(bool fired, const char *format, ...);

/* Hands the finding over, frees all that was kept, and starts the next. */
struct finding finding_take(void);
/* The same for steps that belong to no check. If one failed, `err` says which, unless it is NULL.
 */
int finding_discard(struct error *err);
void finding_free(struct finding *finding);
const char *finding_result_name(enum result result);

/* These last until the check ends. */
NEVER_NULL void *keep(void *memory);
#define text(...) ((char *)keep(xasprintf(__VA_ARGS__)))
/* NULL, which the getters accept, if it is not a JSON object. */
json_object *keep_json(const char *source);
