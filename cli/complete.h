/*
 * Tells a shell how the word at its cursor may go on. What an argument or a value completes to is
 * read from its name in the table of commands: NAME, IMAGE, TAG, FILE, DIR, or "these|words".
 */
#pragma once

/* The first argument of a shell's question. The scripts in shells.c ask it. */
#define COMPLETE_WORD "__complete"

/*
 * `words` follow the program's name, up to the one at the cursor. Prints a line for each candidate,
 * with any description after a tab, and last one of ":words", ":files" and ":folders".
 */
int complete(char *const *words);
