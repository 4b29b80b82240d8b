/*
 * The link's decoder: cuts the bytes that a peer sent into frames. It trusts none of them, calls no
 * library, and is proved (see docs/assurance.md).
 */
#pragma once

#include "common/wire.h"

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
struct frame frame_decode(struct wire_header *data, const uint8_t *bytes, size_t length,
			  enum wire_side sender);
