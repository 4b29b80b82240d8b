/*
 * The audit log's format. A record is one line of JSON that ends with "prev", the hash of the
 * record before it, and "hash", the SHA-256 of all of the line that comes before `,"hash":`.
 */
#pragma once

#include "common/json.h"

#define CHAIN_VERSION 1
#define CHAIN_MAX_LINE (4 * MIB)

/* The last record of a chain. */
struct chain_head {
	uint64_t seq;
	char hash[65];
};

struct chain_head chain_start(void);

/*
 * Adds a line that holds the entry's members, and moves the head on to it, unless it is too long.
 * An entry is a JSON object as json_text spells it. It starts with "kind", "sandbox" and "name",
 * and ends with "happened", if it has them.
 */
bool chain_append(struct chain_head *head, const char *entry, struct buf *out);

/* Checks a line, without its newline, against its own hash. Gives its place and its "prev". */
bool chain_read(const char *line, size_t length, struct chain_head *self, char prev[65]);

/* A piece of a line. One that the line lacks is empty. */
struct chain_text {
	const char *text;
	size_t length;
};

/* What stands at fixed places in a record, and so can be had without parsing what a guest chose. */
struct chain_label {
	uint64_t seq;
	struct chain_text time, kind, sandbox, name;
	struct chain_text happened; /* its time, unless it came from the spool */
	struct chain_text links;    /* from the comma before "prev" to the end of the line */
};

/* False if the line, without its newline, does not have a record's shape. It checks no hash. */
bool chain_peek(const char *line, size_t length, struct chain_label *label);
bool chain_text_is(struct chain_text piece, const char *text);
