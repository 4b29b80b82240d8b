/* How sandboxctl prints. Every string may have come from a guest, and is escaped here. */
#pragma once

#include "cli/colour.h"
#include "common/json.h"

struct table {
	size_t columns;
	char **cells;
	enum colour *colours;
	size_t count;
};

/* `headings` ends with NULL. */
struct table table_new(const char *const *headings);
/* Adds the next cell, row by row. */
PRINTF(2) void table_add(struct table *table, const char *format, ...);
/* Of the cell that was added last. */
void table_colour(struct table *table, enum colour colour);
/* Prints it aligned, and frees it. */
void table_print(struct table *table);

PRINTF(1) void show_line(const char *format, ...);
/* To standard error, after our name. */
PRINTF(1) void show_note(const char *format, ...);
/* A "notice" message, which may come while the terminal is the guest's. */
void show_notice(json_object *message);
/* Says where the port is, if the grant publishes one. */
void show_published(json_object *grant);
void show_json(json_object *value);

/* One updating line, if standard error is a terminal. NULL clears it. */
void show_progress(json_object *message);

/* The first twelve digits of a digest. */
const char *show_short_digest(const char *digest, char out[13]);
/* How many columns of a terminal escaped text takes up. */
int show_width(const char *text);
/* "3m ago", from an RFC 3339 time. */
NEVER_NULL char *show_age(const char *time);
/* "exit 3", "out of memory" and so on, from an object with a "cause". */
NEVER_NULL char *show_outcome(json_object *outcome);
/* A "command" array as it would be typed, cut to about `width`. */
NEVER_NULL char *show_command(json_object *object, size_t width);
