/* Hands our own terminal's keys to a guest's terminal, and takes them back. */
#pragma once

#include "common/base.h"

/* Does nothing if standard input is not a terminal. */
void terminal_make_raw(void);
void terminal_restore(void);
/* The first of our standard descriptors that is a terminal, or -1. */
int terminal_find(void);
/* Reads as read() does, but stops short of Ctrl-P Ctrl-Q, and then sets `detach`. */
ssize_t terminal_read_keys(int fd, char *keys, size_t size, bool *detach);
