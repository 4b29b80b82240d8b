/* Hands our own terminal's keys to a guest's terminal, and takes them back. */
#pragma once

/* Does nothing if standard input is not a terminal. */
void terminal_make_raw(void);
void terminal_restore(void);
/* The first of our standard descriptors that is a terminal, or -1. */
int terminal_find(void);
