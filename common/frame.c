#include "common/frame.h"

#define HEADER_SIZE sizeof(struct wire_header)

static uint16_t load16(const uint8_t *bytes)
{
	return bytes[0] + bytes[1] * 0x100;
}

static uint32_t load32(const uint8_t *bytes)
{
	return load16(bytes) + load16(bytes + 2) * UINT32_C(0x10000);
}

static struct frame take_data(struct wire_header *data, size_t start, size_t length)
{
	size_t size = MIN(data->length, length - start);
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

	struct wire_header header = { load16(bytes), load16(bytes + 2), load32(bytes + 4),
				      load32(bytes + 8) };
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
