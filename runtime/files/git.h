/* libgit2, used for buffers and object files only: it is never shown a repository or a config. */
#pragma once

#include <git2.h>

#include "common/error.h"

/* Turns the last failure of the library into ours. */
static inline int git_failed(struct error *err, const char *what)
{
	const git_error *last = git_error_last();

	return error_set(err, EBADMSG, "%s: %s", what, last ? last->message : "unknown error");
}
