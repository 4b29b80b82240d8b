/* Checks a log against signed heads, trusting only the public key. It blocks, in flat memory. */
#pragma once

#include "daemon/audit/head.h"
#include "daemon/audit/reader.h"

#define VERIFY_MAX_HEADS 3

/* Heads are added to one that has only its key. Those in the log itself are found there. */
struct verification {
	struct public_key key;
	struct head heads[VERIFY_MAX_HEADS];
	size_t head_count;
};

/* Takes a signed head, or all of a HEAD_FILE. */
int verify_add_head(struct verification *verification, json_object *object, struct error *err);
/* Adds the head that the folder keeps. */
int verify_add_stored_head(struct verification *verification, const char *folder,
			   struct error *err);

/*
 * Succeeds if the lines are one chain, which holds every head, ends at one, and starts no later
 * than one says. -EBADMSG names the first fault. Sets "records", "first", "last" and "head".
 */
int verify_log(const struct verification *verification, struct reader *reader, json_object *result,
	       struct error *err);

/* Moves the chain on to the reader's line, or says what is wrong with that line. */
const char *verify_step(const struct reader *reader, struct chain_head *chain);
/* Where the chain must stand for the reader's line to follow, if that is a record. */
bool verify_find_start(const struct reader *reader, struct chain_head *chain);
