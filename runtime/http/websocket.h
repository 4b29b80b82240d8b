/*
 * Redacts the frames that a WebSocket server sends (RFC 6455, section 5). A message may leave in
 * other fragments than it came in. It does no I/O, and trusts nothing in the stream.
 */
#pragma once

#include "runtime/http/redact.h"

/* A zeroed one is at the start of a stream. */
struct websocket {
	uint8_t head[10], control[125];
	size_t head_length, control_length;
	uint64_t left; /* of the frame's payload, once its head is whole */
	bool in_payload, in_message;
	uint8_t opcode; /* for the next fragment that we send */
};

/* Returns -EPROTO for a frame that is malformed, masked, or made by an extension. */
int websocket_redact(struct websocket *socket, struct redactor *redactor, const char *bytes,
		     size_t length, struct buf *out);
