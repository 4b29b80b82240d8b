/* What `run` needs of the workspace commands. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

/* Says under what name a run's changes are kept, or removes the sandbox if they amount to nothing.
 */
void changes_after_run(const char *name);
/* The first `limit` bytes of a diff in this format. */
int changes_fetch(const char *name, const char *format, size_t limit, struct buf *report,
		  struct error *err);
