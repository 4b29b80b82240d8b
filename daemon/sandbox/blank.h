/*
 * Remembers the last few empty disks that were formatted, since writing one out again takes a small
 * part of the time that mke2fs does. No guest has seen these bytes. Any thread may call these.
 */
#pragma once

#include "common/base.h"

/* Fills a file of this size that is all a hole. Gives 1 if it did, 0 if it knows no such disk, or
 * -1 and errno. */
int blank_write(int fd, uint64_t size, bool journal);
/* Of a file that has just been formatted. One that has too much in it is not remembered. */
void blank_remember(int fd, uint64_t size, bool journal);
