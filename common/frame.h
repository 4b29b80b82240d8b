/*
 * The link's decoder: cuts the bytes that a peer sent into frames. It trusts none of them, calls no
 * library, and is proved (see docs/assurance.md).
 */
#pragma once

#include "common/wire.h"
#include "common/wire_net.h"

#define FRAME_MAX_GUEST_MESSAGE sizeof(struct wire_flow)

enum frame_kind {
	FRAME_INCOMPLETE, /* nothing can be taken until more has come */
	FRAME_MALFORMED,
	FRAME_DATA,    /* as much of a WIRE_DATA frame as has come, which may be none of it */
	FRAME_MESSAGE, /* the whole of any other frame */
};

/* The body is the `size` bytes from `start`, and the next frame follows it. */
struct frame {
	enum frame_kind kind;
	struct wire_header header;
	size_t start, size;
};

/*
 * Decodes what `bytes` start with. `data` is the WIRE_DATA frame that is being received, and its
 * length is what remains of it; a zeroed one means that a header comes next.
 */
/*@ requires \valid(data) && \valid_read(bytes + (0 .. length - 1));
    requires data->length <= WIRE_MAX_PAYLOAD;
    assigns *data;
    ensures bounded: data->length <= WIRE_MAX_PAYLOAD;
    ensures inside: \result.start + \result.size <= length;
    ensures advances: \result.kind == FRAME_DATA || \result.kind == FRAME_MESSAGE ==>
	\result.start + \result.size > 0;
    ensures whole: \result.kind == FRAME_MESSAGE ==>
	\result.size == \result.header.length && \result.header.type < WIRE_TYPE_COUNT &&
	(\result.header.type == WIRE_CREDIT ==> \result.size == sizeof(uint32_t)) &&
	(sender == WIRE_GUEST ==> \result.size <= FRAME_MAX_GUEST_MESSAGE);
    ensures never_hoards: \result.kind == FRAME_INCOMPLETE && sender == WIRE_GUEST ==>
	length < sizeof(struct wire_header) + FRAME_MAX_GUEST_MESSAGE;
*/
struct frame frame_decode(struct wire_header *data, const uint8_t *bytes, size_t length,
			  enum wire_side sender);
