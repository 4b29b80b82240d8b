/*
 * The host kernel's own log of writes to another process's memory, from Linux 6.7 on. Pages are
 * write-protected through a userfaultfd whose faults the kernel resolves by itself, and a scan
 * gives those that have lost their protection. Private to runtime/backend.
 */
#pragma once

#include <fcntl.h>
#include <linux/userfaultfd.h>

#include "common/error.h"

/* For the process to make its userfaultfd with. These need no privilege. */
#define PAGES_WATCH_FLAGS (O_CLOEXEC | UFFD_USER_MODE_ONLY)

/* `number` is that descriptor's in the process. Gives ours, to be kept open, or -1. */
int pages_watch_open(int pidfd, int number, uint64_t address, uint64_t count);
/* Sets a bit for each page that was written or came into memory since the last time. */
int pages_watch_collect(int pagemap, uint64_t address, uint64_t count, uint8_t *log,
			struct error *err);
