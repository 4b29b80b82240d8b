#include "common/frame.h"

#include "common/little.h"

#define HEADER_SIZE sizeof(struct wire_header)

/*@ requires \valid(data) && start <= length;
    assigns data->length;
    ensures \result.kind == FRAME_DATA && \result.start == start;
    ensures \result.size == \min(\old(data->length), length - start);
    ensures data->length == \old(data->length) - \result.size;
*/
static struct frame take_data(struct wire_header *data, size_t start, size_t length)
{
	size_t size = data->length < length - start ? data->length : length - start;
	struct frame frame = { FRAME_DATA, *data, start, size };

	data->length -= size;
	return frame;
}

struct frame frame_decode(struct wire_header *data, const uint8_t *bytes, size_t length,
			  enum wire_side sender)
{
	if (data->length > 0 && length > 0)
		return take_data(data, 0, length);
	if (length < HEADER_SIZE)
		return (struct frame){ FRAME_INCOMPLETE };

	struct wire_header header = { little_load16(bytes), little_load16(bytes + 2),
				      little_load32(bytes + 4), little_load32(bytes + 8) };
	if (!wire_header_valid(header, sender))
		return (struct frame){ FRAME_MALFORMED };
	if (header.type == WIRE_DATA) {
		*data = header;
		return take_data(data, HEADER_SIZE, length);
	}
	if (length - HEADER_SIZE < header.length)
		return (struct frame){ FRAME_INCOMPLETE };
	return (struct frame){ FRAME_MESSAGE, header, HEADER_SIZE, header.length };
}
