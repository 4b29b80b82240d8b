/*
 * The daemon as the client of a session, for a client of its own that speaks only HTTP. It reads
 * the shim's messages, and only moves what the guest writes. All but call_open block.
 */
#pragma once

#include "common/channel.h"

struct call {
	struct channel channel;
	int streams[3];     /* once it is attached */
	int input;          /* a file to feed to the process, or -1 */
	off_t fed;          /* so far */
	int client;         /* a connection whose closing ends any wait; not ours to close */
	json_object *early; /* the messages that call_await passed over */
	json_object *exit;
};

/* Takes over the input. Gives the other end of the session. */
int call_open(struct call *call, int input, int client, struct error *err);
/* If the process still runs, the shim kills it. */
void call_close(struct call *call);

/*
 * Waits for a message, which is 1, or for `fd`, unless it is -1, to be ready, which is 0. Once the
 * process has ended, `exit` is set.
 */
int call_next(struct call *call, int fd, struct message *message, struct error *err);
/* Waits for a message with this op, or for the exit. One that holds an error is a failure. */
int call_await(struct call *call, const char *op, struct message *message, struct error *err);

/* A file that holds these bytes, for `input`. */
int call_make_input(const void *data, size_t size, struct error *err);
