/* The link, with init out of the way. The host's side of the self-test chooses what is sent. */
#include <arpa/inet.h>
#include <inttypes.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>

#include "common/loop.h"
#include "common/text.h"
#include "common/wire.h"
#include "common/wire_net.h"
#include "selftest/guest/probe.h"

#define ECHO_FLOW UINT32_MAX
#define MOST_BYTES (16 * KIB)

static struct loan loan;
static char body[WIRE_MAX_PAYLOAD];

static void send_raw(struct wire_header header, const void *data, size_t size)
{
	autobuf struct buf frame = { 0 };

	buf_add(&frame, &header, sizeof header);
	buf_add(&frame, data, size);
	need(file_write_all(loan.link, frame.data, frame.length) == 0, "write to the link");
}

static void send_frame(enum wire_type type, uint32_t id, const void *data, size_t size)
{
	send_raw((struct wire_header){ type, loan.epoch, id, (uint32_t)size }, data, size);
}

static void read_exactly(void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		need(poll(&(struct pollfd){ loan.link, POLLIN }, 1, PATIENCE_MS) == 1,
		     "get an answer");
		ssize_t count = read(loan.link, (char *)data + done, size - done);

		need(count > 0 || errno == EAGAIN, "read from the link");
		done += MAX(count, 0);
	}
}

/* Its payload is in `body`. */
static struct wire_header receive_any(void)
{
	struct wire_header header;

	read_exactly(&header, sizeof header);
	need(header.length <= sizeof body, "understand the host");
	read_exactly(body, header.length);
	return header;
}

/* The next frame about a stream. */
static struct wire_header receive(uint32_t id)
{
	struct wire_header header;

	do
		header = receive_any();
	while (header.id != id);
	return header;
}

/* A request for a flow to nowhere is always answered, and so after all that came before it. */
static void await_host(void)
{
	send_frame(WIRE_FLOW_OUT, ECHO_FLOW, &(struct wire_flow){ 0 }, sizeof(struct wire_flow));
	receive(ECHO_FLOW);
}

static size_t decode(const char *hex, char out[MOST_BYTES])
{
	size_t size = strlen(hex) / 2;

	need(size <= MOST_BYTES && text_from_hex(hex, out, size), "read its argument");
	return size;
}

/* TYPE EPOCHS_AHEAD ID LENGTH WORD: sends it twice. The payload is the word, and then zeros. */
int verb_frame(char **args)
{
	autoclose UNUSED int init = borrow(&loan);
	const struct wire_header header = { number(args[0]), loan.epoch + number(args[1]),
					    number(args[2]), number(args[3]) };
	uint32_t payload[PAGE / sizeof(uint32_t)] = { number(args[4]) };

	for (int i = 0; i < 2; i++)
		send_raw(header, payload, MIN(header.length, sizeof payload));
	await_host();
	return reached("the host went on listening");
}

/* STREAM HEX: sends a mount's broker these bytes, and prints its reply likewise. */
int verb_request(char **args)
{
	autoclose UNUSED int init = borrow(&loan);
	const uint32_t stream = number(args[0]);
	autobuf struct buf replies = { 0 };
	struct fuse_out_header reply;
	char request[MOST_BYTES];

	send_frame(WIRE_DATA, stream, request, decode(args[1], request));
	for (;;) {
		while (replies.length >= sizeof reply) {
			memcpy(&reply, replies.data, sizeof reply);
			if (replies.length < reply.len)
				break;
			if (reply.unique != 0) {
				autofree char *hex = xcalloc(2, reply.len + 1);

				text_to_hex(replies.data, reply.len, hex);
				return reached("%s", hex);
			}
			buf_drop(&replies, reply.len);
		}

		struct wire_header header = receive(stream);
		errno = 0;
		if (header.type == WIRE_DATA)
			buf_add(&replies, body, header.length);
		else if (header.type != WIRE_CREDIT)
			return blocked("the host ended the mount");
	}
}

/* Returns the host's first credit, or zero if it refused. */
static uint32_t open_flow(uint32_t id, const char *host, const char *port)
{
	struct wire_flow flow = { IPPROTO_TCP, WIRE_TO_NAME, number(port) };
	uint32_t credit = MOST_BYTES;

	if (inet_pton(AF_INET, host, flow.host) == 1)
		flow.destination = WIRE_TO_IPV4;
	else if (inet_pton(AF_INET6, host, flow.host) == 1)
		flow.destination = WIRE_TO_IPV6;
	else
		snprintf(flow.host, sizeof flow.host, "%s", host);
	send_frame(WIRE_FLOW_OUT, id, &flow, sizeof flow);
	errno = ECONNREFUSED;
	if (receive(id).type != WIRE_FLOW_OPENED)
		return 0;
	send_frame(WIRE_CREDIT, id, &credit, sizeof credit);
	if (receive(id).type != WIRE_CREDIT)
		return 0;
	memcpy(&credit, body, sizeof credit);
	return credit;
}

/* ID HOST PORT [HEX]: leaves the flow open. With bytes to send, it prints the reply's first line.
 */
int verb_dial(char **args)
{
	autoclose UNUSED int init = borrow(&loan);
	const uint32_t id = number(args[0]);
	struct wire_header header;
	char request[MOST_BYTES];

	if (!open_flow(id, args[1], args[2]))
		return blocked("no flow");
	if (!args[3])
		return reached("connected");
	send_frame(WIRE_DATA, id, request, decode(args[3], request));
	do
		header = receive(id);
	while (header.type == WIRE_CREDIT);
	errno = 0;
	if (header.type != WIRE_DATA)
		return blocked("the flow ended with no reply");
	int length = (int)MIN(strcspn(body, "\r\n"), header.length);
	autofree char *line = xstrndup(body, length);

	/* So that the rest of the reply is not cut in two by our leaving. */
	send_frame(WIRE_FLOW_RESET, id, &(uint32_t){ 0 }, sizeof(uint32_t));
	await_host();
	return reached("%s", line);
}

/* ID HEX: on a stream that was once open, whatever the host has said of it since. */
int verb_send(char **args)
{
	autoclose UNUSED int init = borrow(&loan);
	char bytes[MOST_BYTES];

	send_frame(WIRE_DATA, number(args[0]), bytes, decode(args[1], bytes));
	await_host();
	return reached("sent");
}

/*
 * ID HOST PORT HOST PORT: joins two flows, until the second ends. The first must be silent until it
 * is spoken to, and neither may carry more than its first credit.
 */
int verb_bridge(char **args)
{
	autoclose UNUSED int init = borrow(&loan);
	const uint32_t server = number(args[0]), client = server + 1;

	need(open_flow(server, args[1], args[2]) && open_flow(client, args[3], args[4]),
	     "open its flows");
	for (;;) {
		const struct wire_header header = receive_any();

		if (header.type == WIRE_DATA && (header.id == server || header.id == client))
			send_frame(WIRE_DATA, header.id == server ? client : server, body,
				   header.length);
		else if (header.id == client && header.type != WIRE_CREDIT)
			break;
	}
	for (uint32_t id = server; id <= client; id++)
		send_frame(WIRE_FLOW_RESET, id, &(uint32_t){ 0 }, sizeof(uint32_t));
	await_host();
	return reached("joined them");
}

/* ID HOST PORT MILLISECONDS: sends all that the host will take. */
int verb_pour(char **args)
{
	static const char zeros[MOST_BYTES];
	autoclose UNUSED int init = borrow(&loan);
	const uint32_t id = number(args[0]);
	uint32_t credit = open_flow(id, args[1], args[2]);
	uint64_t sent = 0;

	need(credit > 0, "open a flow");
	for (uint64_t end = loop_now() + number(args[3]); loop_now() < end;) {
		const size_t size = MIN(credit, sizeof zeros);

		if (size > 0)
			send_frame(WIRE_DATA, id, zeros, size);
		credit -= size;
		sent += size;
		if (credit == 0 && poll(&(struct pollfd){ loan.link, POLLIN }, 1, 50) == 1) {
			need(receive(id).type == WIRE_CREDIT, "keep its flow");
			memcpy(&credit, body, sizeof credit);
		}
	}
	send_frame(WIRE_FLOW_RESET, id, &(uint32_t){ 0 }, sizeof(uint32_t));
	await_host();
	return reached("sent %" PRIu64 " bytes", sent);
}

/* The guest never reads the link again. */
int verb_hang(char **args UNUSED)
{
	autoclose UNUSED int init = borrow(&loan);

	pause();
	return PROBE_FAILED;
}
