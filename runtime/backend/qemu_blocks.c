/*
 * Which blocks of the scratch disk QEMU has written. It keeps a dirty bitmap, and shows one only to
 * a client of its NBD server. That runs while the guest stands still, for our one connection.
 *
 * The protocol is in the NBD project's proto.md. Its library would bring TLS and XML into the shim.
 */
#include <endian.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "runtime/backend/qemu.h"

#define BITMAP_NAME "w"
#define BITMAP "\"node\":\"" QEMU_SCRATCH_NODE "\",\"name\":\"" BITMAP_NAME "\""

#define NBD_OPTION_MAGIC UINT64_C(0x49484156454f5054)
#define NBD_REQUEST_MAGIC 0x25609513
#define NBD_FIXED_NEWSTYLE_NO_ZEROES 3
#define NBD_OPT_EXPORT_NAME 1
#define NBD_OPT_STRUCTURED_REPLY 8
#define NBD_OPT_SET_META_CONTEXT 10
#define NBD_REP_ACK 1
#define NBD_REP_META_CONTEXT 4
#define NBD_CMD_BLOCK_STATUS 7
#define NBD_REPLY_FLAG_DONE 1
#define NBD_REPLY_TYPE_BLOCK_STATUS 5
#define NBD_STATE_DIRTY 1
#define NBD_GREETING_SIZE 18
#define NBD_EXPORT_SIZE 10

#define MAX_REPLY (2 * MIB)
#define MAX_QUERY (2 * GIB)

static void put(struct buf *out, uint64_t value, size_t size)
{
	value = htobe64(value);
	buf_add(out, (char *)(&value + 1) - size, size);
}

static void put_text(struct buf *out, const char *text)
{
	put(out, strlen(text), 4);
	buf_add_text(out, text);
}

static uint64_t get(const void *bytes, size_t size)
{
	uint64_t value = 0;

	memcpy((char *)(&value + 1) - size, bytes, size);
	return be64toh(value);
}

static int unexpected(struct error *err)
{
	return error_set(err, EPROTO, "QEMU's NBD server gave an unexpected answer");
}

/* What we send is far smaller than the socket's buffer. */
static int send_request(int client, const struct buf *request, struct error *err)
{
	if (send(client, request->data, request->length, MSG_NOSIGNAL) != (ssize_t)request->length)
		return unexpected(err);
	return 0;
}

/* Replies to options and to commands both have 20 bytes, of which the last four are a length. */
static int receive_reply(struct machine *machine, int client, size_t type_at, uint32_t type,
			 struct buf *body, struct error *err)
{
	char header[20];

	if (machine_receive_from(machine, client, header, sizeof header, err) < 0)
		return -err->code;

	size_t length = get(header + 16, 4);
	if (get(header + type_at, 4) != type || length > MAX_REPLY)
		return unexpected(err);
	buf_drop(body, body->length);
	if (machine_receive_from(machine, client, buf_reserve(body, length), length, err) < 0)
		return -err->code;
	buf_commit(body, length);
	return 0;
}

static void put_option(struct buf *out, uint32_t option)
{
	put(out, NBD_OPTION_MAGIC, 8);
	put(out, option, 4);
}

static int negotiate(struct machine *machine, int client, struct error *err)
{
	static const char context[] = "qemu:dirty-bitmap:" BITMAP_NAME;
	static const uint32_t replies[] = { NBD_REP_ACK, NBD_REP_META_CONTEXT, NBD_REP_ACK };
	autobuf struct buf request = { 0 }, body = { 0 };
	char ignored[NBD_GREETING_SIZE];

	put(&request, NBD_FIXED_NEWSTYLE_NO_ZEROES, 4);
	put_option(&request, NBD_OPT_STRUCTURED_REPLY);
	put(&request, 0, 4);
	put_option(&request, NBD_OPT_SET_META_CONTEXT);
	put(&request, 3 * sizeof(uint32_t) + strlen(QEMU_SCRATCH_NODE) + strlen(context), 4);
	put_text(&request, QEMU_SCRATCH_NODE);
	put(&request, 1, 4);
	put_text(&request, context);
	put_option(&request, NBD_OPT_EXPORT_NAME);
	put_text(&request, QEMU_SCRATCH_NODE);
	if (send_request(client, &request, err) < 0 ||
	    machine_receive_from(machine, client, ignored, NBD_GREETING_SIZE, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(replies); i++)
		if (receive_reply(machine, client, 12, replies[i], &body, err) < 0)
			return -err->code;
	return machine_receive_from(machine, client, ignored, NBD_EXPORT_SIZE, err);
}

int qemu_read_bitmap(struct machine *machine, int client, struct error *err)
{
	struct blocks *blocks = &machine->own->blocks;
	const uint64_t size = blocks->count * SNAPSHOT_PAGE;
	const uint32_t type = NBD_REPLY_FLAG_DONE << 16 | NBD_REPLY_TYPE_BLOCK_STATUS;
	autobuf struct buf body = { 0 };

	if (negotiate(machine, client, err) < 0)
		return -err->code;
	for (uint64_t offset = 0; offset < size;) {
		autobuf struct buf request = { 0 };

		put(&request, NBD_REQUEST_MAGIC, 4);
		put(&request, NBD_CMD_BLOCK_STATUS, 4);
		put(&request, 0, 8);
		put(&request, offset, 8);
		put(&request, MIN(size - offset, MAX_QUERY), 4);
		if (send_request(client, &request, err) < 0 ||
		    receive_reply(machine, client, 4, type, &body, err) < 0)
			return -err->code;
		/* The context's number, and then a length and flags for each extent */
		for (size_t at = 4; at + 8 <= body.length && offset < size; at += 8) {
			uint64_t length = get(body.data + at, 4);

			if (get(body.data + at + 4, 4) & NBD_STATE_DIRTY)
				blocks_mark(blocks, offset, length);
			offset += length;
		}
	}
	return 0;
}

/*
 * QEMU must accept its client from a listening socket, which needs a name that others can find. The
 * queue has room for one connection, so either that is ours or we fail, and then it takes no more.
 */
static int make_sockets(int *listener, int *client, struct error *err)
{
	struct sockaddr_un address = { AF_UNIX };
	socklen_t size = sizeof address;

	*listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	*client = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (*listener < 0 || *client < 0 ||
	    bind(*listener, (struct sockaddr *)&address, sizeof address.sun_family) < 0 ||
	    getsockname(*listener, (struct sockaddr *)&address, &size) < 0 ||
	    listen(*listener, 0) < 0 || connect(*client, (struct sockaddr *)&address, size) < 0 ||
	    shutdown(*listener, SHUT_RD) < 0)
		return error_sys(err, "cannot connect to QEMU's NBD server");
	return 0;
}

static int export_bitmap(struct machine *machine, struct error *err)
{
	autoclose int listener = -1, client = -1;
	struct error ignored;

	if (make_sockets(&listener, &client, err) < 0 ||
	    qemu_give(machine, "n", listener, err) < 0 ||
	    qemu_call(machine, "block-dirty-bitmap-disable", BITMAP, NULL, err) < 0 ||
	    qemu_call(machine, "nbd-server-start",
		      "\"addr\":{\"type\":\"fd\",\"data\":{\"str\":\"n\"}},\"max-connections\":1",
		      NULL, err) < 0)
		return -err->code;

	int result = qemu_call(machine, "block-export-add",
			       "\"type\":\"nbd\",\"id\":\"e\",\"node-name\":\"" QEMU_SCRATCH_NODE
			       "\",\"bitmaps\":[\"" BITMAP_NAME "\"]",
			       NULL, err)
			     ?: qemu_read_bitmap(machine, client, err);
	qemu_call(machine, "nbd-server-stop", "", NULL, &ignored);
	return result;
}

void qemu_start_bitmap(struct machine *machine)
{
	struct error ignored;

	machine->own->has_bitmap = qemu_call(machine, "block-dirty-bitmap-add",
					     BITMAP ",\"granularity\":4096", NULL, &ignored) == 0;
}

int qemu_find_written_blocks(struct machine *machine, struct error *err)
{
	struct error ignored;
	int result = machine->own->has_bitmap
			     ? export_bitmap(machine, err)
			     : error_set(err, ENODATA, "QEMU has kept no bitmap of the disk");

	if (machine->own->has_bitmap)
		qemu_call(machine, "block-dirty-bitmap-remove", BITMAP, NULL, &ignored);
	qemu_start_bitmap(machine);
	return result;
}
