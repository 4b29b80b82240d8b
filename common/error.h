/*
 * A function that can fail returns a negative errno and fills a struct error, which gathers context
 * on its way up and is shown once. Messages may quote hostile text; error_print escapes it.
 */
#pragma once

#include "common/base.h"

struct error {
	int code;           /* a positive errno */
	char message[1024]; /* what was refused, and why */
	char hint[512];     /* what to do about it; may be empty */
};

/* These four return the error's code, negated. */
PRINTF(3) int error_set(struct error *err, int code, const char *format, ...);
/* Takes the code from errno, and adds its description to the message. */
PRINTF(2) int error_sys(struct error *err, const char *format, ...);
/* Puts "context: " in front of the message. */
PRINTF(2) int error_wrap(struct error *err, const char *format, ...);
PRINTF(2) int error_hint(struct error *err, const char *format, ...);

/* Writes "program: message", and the hint on a line of its own, to standard error. */
void error_print(const struct error *err);

/*
 * Shows the compiler and the analysers that the four never return success. The definitions in
 * error.c put the names in parentheses to avoid these macros.
 */
static inline int error_result(int result)
{
	if (result >= 0)
		__builtin_unreachable();
	return result;
}
#define error_set(...) error_result(error_set(__VA_ARGS__))
#define error_sys(...) error_result(error_sys(__VA_ARGS__))
#define error_wrap(...) error_result(error_wrap(__VA_ARGS__))
#define error_hint(...) error_result(error_hint(__VA_ARGS__))
