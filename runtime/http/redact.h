/*
 * Replaces secrets with their placeholders in what a server sends, however it is cut into pieces.
 * It does no I/O, and trusts nothing in the stream.
 */
#pragma once

#include "common/buf.h"

/* A zeroed one is empty. */
struct swaps {
	struct swap *items;
	size_t count, longest;
	bool starts[256]; /* by the first byte of a text to hide */
};

/* Copies both. An empty `hidden`, or one that is there already, adds nothing. */
void swaps_add(struct swaps *swaps, const char *hidden, const char *shown);
void swaps_free(struct swaps *swaps);

/*
 * How much of a piece's end waits for the next piece. It never depends on whether the bytes could
 * begin a secret: a guest that can make the server echo them would learn the secret byte by byte.
 */
enum redact_hold {
	/* The length of the longest secret. */
	REDACT_HOLD_FIXED,
	/* The same, but no whole line, since no secret has a line end in it. Events are not
	 * delayed. */
	REDACT_HOLD_LINE,
	/* Nothing follows. */
	REDACT_HOLD_NOTHING,
};

struct redactor {
	const struct swaps *sets[2]; /* they may grow between pieces */
	struct buf held;
	size_t covered; /* bytes of `held` that are part of a secret which has been replaced */
};

void redact_piece(struct redactor *redactor, const char *bytes, size_t length,
		  enum redact_hold hold, struct buf *out);
/* For a whole text that is no part of the stream, which it leaves as it is. */
void redact_whole(const struct redactor *redactor, const char *bytes, size_t length,
		  struct buf *out);
void redact_free(struct redactor *redactor);
