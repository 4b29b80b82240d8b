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

/* Adds a line that holds the entry's members, and moves the head on to it, unless it is too long.
 */
bool chain_append(struct chain_head *head, json_object *entry, struct buf *out);

/* Checks a line, without its newline, against its own hash. Gives its place and its "prev". */
bool chain_read(const char *line, size_t length, struct chain_head *self, char prev[65]);
