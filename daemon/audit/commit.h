/* Writes bytes and flushes them to the disk without blocking the loop, one batch at a time. */
#pragma once

#include <sys/types.h>

#include "common/buf.h"

/* `done` gets 0 or a negative errno. The bytes must stay as they are until then. */
void commit_start(int fd, const struct buf *bytes, off_t offset, void (*done)(int result));
/* "io_uring", or "write" where the kernel does not allow it. */
const char *commit_method(void);
