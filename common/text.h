/* Makes bytes from a guest, an image or a user safe to show. Callers free the results. */
#pragma once

#include "common/buf.h"

/*
 * Spells control characters, characters that reorder or hide text, and bytes that are not UTF-8
 * as \n, \t, \xNN or \uNNNN. The result is one line that a terminal only prints.
 */
NEVER_NULL char *text_escape(const char *text);
NEVER_NULL char *text_escape_bytes(const char *bytes, size_t length);

/* Spells bytes that are not UTF-8 as \xNN and leaves the rest, for JSON that others will read. */
NEVER_NULL char *text_to_utf8(const char *text);

/* Makes JSON text valid UTF-8, and spells what text_escape would as \uNNNN, which means the same.
 */
NEVER_NULL char *text_to_utf8_json(const char *json);

/*
 * For a stream on its way to a terminal, a piece at a time: keeps newlines, returns and tabs, and
 * spells every other control as \xNN. `state` starts as zero; a last call with no bytes ends it.
 */
void text_disarm(int *state, const char *bytes, size_t length, struct buf *out);

/* How many of the bytes come before a last character that is not complete yet. */
size_t text_whole_characters(const char *bytes, size_t length);

/* Joins words as a person would type them into a shell, escaped as text_escape does. */
NEVER_NULL char *text_command(char *const *words);

/* Writes 2 * size digits and a NUL. */
void text_to_hex(const void *bytes, size_t size, char *out);
/* Reads exactly 2 * size lower-case digits. */
bool text_from_hex(const char *hex, void *out, size_t size);

/* How many single-character edits and swaps separate two words, for "did you mean". */
size_t text_distance(const char *a, const char *b);
