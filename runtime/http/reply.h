/*
 * Writes the reply to one request for the guest, from what a server sent. It trusts nothing in
 * that, and passes on no byte that it was asked to redact and could not read.
 */
#pragma once

#include "runtime/http/request.h"
#include "runtime/http/websocket.h"

enum reply_framing {
	REPLY_EMPTY,
	REPLY_SIZED,
	REPLY_CHUNKED,
	REPLY_UNTIL_CLOSE,
	REPLY_WEBSOCKET,
};

struct reply {
	const struct request *request;
	struct buf *out;
	bool redact;
	struct swaps made; /* encodings of secrets that were made for this request */
	struct redactor redactor;

	char *reason; /* NULL until the status line has come */
	struct headers headers;
	size_t head_bytes;

	bool started; /* the guest has the head */
	bool keep_alive;
	enum reply_framing framing;
	int64_t left; /* of a body whose length the server gave; else -1 */
	enum redact_hold hold;
	struct websocket websocket;
};

void reply_init(struct reply *reply, const struct request *request, struct buf *out);
void reply_free(struct reply *reply);

/* One line of a head, as libcurl gives it, with the status that libcurl read. */
int reply_add_line(struct reply *reply, long status, const char *line, size_t length,
		   struct error *err);
/* These two return -1 if the reply must be cut off. */
int reply_add_body(struct reply *reply, const char *bytes, size_t length);
int reply_finish(struct reply *reply);

/* A reply of our own, for one that has not started. The connection ends after it. */
void reply_refuse(struct reply *reply, unsigned status, const char *text);
