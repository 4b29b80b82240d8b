#include "runtime/http/websocket.h"

#include <endian.h>

enum {
	/* The first byte */
	FINAL = 0x80,
	RESERVED = 0x70,
	CONTROL = 0x08,
	OPCODE = 0x0f,
	CONTINUATION = 0,
	/* The second */
	MASKED = 0x80,
	LENGTH_16 = 126,
	LENGTH_64 = 127,
};

static void add_frame(struct buf *out, uint8_t first, const char *payload, size_t length)
{
	size_t extra = length < LENGTH_16 ? 0 : length <= UINT16_MAX ? 2 : 8;
	uint8_t head[] = { first, extra == 0 ? length : extra == 2 ? LENGTH_16 : LENGTH_64 };
	uint64_t big = htobe64(length);

	buf_add(out, head, sizeof head);
	buf_add(out, (const char *)&big + sizeof big - extra, extra);
	buf_add(out, payload, length);
}

static int add_head_byte(struct websocket *socket, uint8_t byte)
{
	const uint8_t *head = socket->head;

	socket->head[socket->head_length++] = byte;
	if (socket->head_length < 2)
		return 0;
	if (head[0] & RESERVED || head[1] & MASKED)
		return -EPROTO;

	size_t extra = head[1] == LENGTH_16 ? 2 : head[1] == LENGTH_64 ? 8 : 0;
	if (socket->head_length < 2 + extra)
		return 0;
	socket->left = extra ? 0 : head[1];
	for (size_t i = 0; i < extra; i++)
		socket->left = socket->left << 8 | head[2 + i];
	socket->in_payload = true;

	if (head[0] & CONTROL)
		return head[0] & FINAL && socket->left <= sizeof socket->control ? 0 : -EPROTO;
	if (socket->in_message != ((head[0] & OPCODE) == CONTINUATION))
		return -EPROTO;
	if (!socket->in_message)
		socket->opcode = head[0] & OPCODE;
	socket->in_message = !(head[0] & FINAL);
	return 0;
}

static void add_control(struct websocket *socket, const struct redactor *redactor,
			const char *bytes, size_t length, struct buf *out)
{
	autobuf struct buf clean = { 0 };

	memcpy(socket->control + socket->control_length, bytes, length);
	socket->control_length += length;
	if (socket->left)
		return;
	redact_whole(redactor, (const char *)socket->control, socket->control_length, &clean);
	add_frame(out, socket->head[0], clean.data, MIN(clean.length, sizeof socket->control));
	socket->control_length = 0;
}

static void add_data(struct websocket *socket, struct redactor *redactor, const char *bytes,
		     size_t length, struct buf *out)
{
	autobuf struct buf clean = { 0 };
	bool last = !socket->left && !socket->in_message;

	redact_piece(redactor, bytes, length, last ? REDACT_HOLD_NOTHING : REDACT_HOLD_FIXED,
		     &clean);
	if (!last && !clean.length)
		return;
	add_frame(out, socket->opcode | (last ? FINAL : 0), clean.data, clean.length);
	socket->opcode = CONTINUATION;
}

int websocket_redact(struct websocket *socket, struct redactor *redactor, const char *bytes,
		     size_t length, struct buf *out)
{
	for (const char *end = bytes + length; bytes < end;) {
		if (!socket->in_payload && add_head_byte(socket, *bytes++) < 0)
			return -EPROTO;
		if (!socket->in_payload)
			continue;

		size_t count = MIN((uint64_t)(end - bytes), socket->left);
		socket->left -= count;
		if (socket->head[0] & CONTROL)
			add_control(socket, redactor, bytes, count, out);
		else
			add_data(socket, redactor, bytes, count, out);
		bytes += count;
		if (!socket->left) {
			socket->in_payload = false;
			socket->head_length = 0;
		}
	}
	return 0;
}
