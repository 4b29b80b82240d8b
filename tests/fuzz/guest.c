/* Fuzzes what a guest sends over the link and to the HTTP broker. */
#include <sys/socket.h>

#include "common/link.h"
#include "common/text.h"
#include "policy/url_path.h"
#include "runtime/http/request.h"
#include "runtime/http/secret.h"
#include "runtime/shim/net/wish.h"
#include "tests/fuzz/fuzz.h"

#define WINDOW 64

/* Stream 0 takes and gives all that it can, 1 is stalled, and 2 is broken. */
static struct link_stream streams[3];
static int losses;
static const char *violation;

static ssize_t stream_write(struct link_stream *stream, const void *data UNUSED, size_t size)
{
	errno = stream->id == 1 ? EAGAIN : EPIPE;
	return stream->id == 0 ? (ssize_t)size : -1;
}

static ssize_t stream_read(struct link_stream *stream, void *data, size_t size)
{
	EXPECT(size <= stream->credit);
	return stream->credit > 4 * WINDOW ? 0 : stream_write(stream, memset(data, 0, size), size);
}

static void stream_done(struct link_stream *stream)
{
	EXPECT(!stream->link);
}

static void on_message(struct link *link, struct wire_header header, const void *body)
{
	char copy[sizeof(struct wire_flow)];

	EXPECT(!losses && wire_header_valid(header, WIRE_GUEST) && header.epoch == link->epoch);
	EXPECT(header.length <= sizeof copy);
	memcpy(copy, body, header.length);
}

static void on_lost(struct link *link UNUSED, const char *why)
{
	losses++;
	violation = why;
}

static void step(void)
{
	fuzz_turn_loop();
	for (struct link_stream *stream = streams; stream < streams + ARRAY_LEN(streams); stream++)
		EXPECT((uint64_t)stream->backlog.length + stream->allowance <= WINDOW);
}

/* The first byte says where the rest is cut in two. */
FUZZ(link)
{
	static const struct link_stream_ops ops = { stream_read, stream_write, NULL, stream_done };
	static struct buf room; /* too large to allocate for each input */
	struct link link = { on_message, on_lost, WIRE_GUEST, .in = room };
	size_t cut = fuzz_number(in, 1);
	int fds[2];

	cut = MIN(cut, in->size);
	losses = 0;
	EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, fds) == 0 && link_open(&link, fds[0]) == 0);
	for (uint32_t id = 0; id < ARRAY_LEN(streams); id++)
		link_stream_open(&link, &streams[id], id, LINK_SEND | LINK_RECEIVE, WINDOW, &ops);
	send(fds[1], in->bytes, cut, 0);
	step();
	send(fds[1], in->bytes + cut, in->size - cut, 0);
	step();
	close(fds[1]);
	step();
	EXPECT(losses == 1);
	for (size_t i = 0; i < ARRAY_LEN(streams); i++)
		link_stream_close(&streams[i]);
	loop_cancel(&link.pump);
	room = link.in;
	buf_drop(&room, room.length);
	return !violation;
}

FUZZ(flow)
{
	struct wire_flow request = { 0 };
	char host[HOSTNAME_SIZE], again[HOSTNAME_SIZE];
	struct access access;

	memcpy(&request, in->bytes, MIN(in->size, sizeof request));
	if (!wish_decode(&request, host, &access))
		return false;
	EXPECT(!host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:")]);
	EXPECT(hostname_normalise(host, again) && streq(host, again));
	EXPECT(!policy_decide(&(struct grant_set){ 0 }, &access, 0).allowed);
	return true;
}

/* All that would go to the server, or "" if the request is refused or unfinished. */
static char *parse_request(const char *bytes, size_t size, size_t cut)
{
	autobuf struct buf in = { 0 }, out = { 0 };
	CLEANUP(request_free) struct request request;
	int result = 0;

	request_init(&request, &(struct guest){ .name = "a.test" }, 80);
	for (size_t at = 0; at < size && result == 0 && !request.complete; at += cut) {
		buf_add(&in, bytes + at, MIN(cut, size - at));
		result = request_parse(&request, &in);
	}
	EXPECT(result == 0 || request.status >= 400);
	if (result < 0 || !request.complete)
		return xstrdup("");

	EXPECT(*request.path == '/' && !strpbrk(request.path, " \r\n?#") &&
	       !strpbrk(request.query, " \r\n#"));
	EXPECT(request.length < 0 || request.body.length == (size_t)request.length);
	buf_printf(&out, "%s %s%s\n", request.method, request.path, request.query);
	HEADERS_FOREACH(header, &request.headers) {
		EXPECT(!strpbrk(header->name, ": \r\n") && !strpbrk(header->value, "\r\n"));
		if (request_forwards(&request, header->name))
			buf_printf(&out, "%s: %s\n", header->name, header->value);
	}
	buf_add(&out, request.body.data, request.body.length);
	return buf_take_text(&out);
}

/* The first byte is the size of the pieces that it comes in, which must not change what it means.
 */
FUZZ(http_request)
{
	size_t cut = fuzz_number(in, 1) + 1;
	autofree char *whole = parse_request(in->bytes, in->size, in->size);
	autofree char *pieces = parse_request(in->bytes, in->size, cut);

	if (*whole && *pieces)
		fuzz_expect_same(whole, pieces);
	return *whole;
}

/* A header's value, in which only a placeholder that was allowed may become a secret. */
FUZZ(placeholders)
{
	CLEANUP(swaps_free) struct swaps made = { 0 };

	secret_set(0, "PLACE0", "s3cret-zero");
	secret_set(1, "PLACE1", "s3cret-one");

	uint64_t found = secret_find(in->text);
	autofree char *none = secret_insert(in->text, 0, &made);
	autofree char *first = secret_insert(in->text, found & 1, &made);

	fuzz_expect_same(none, in->text);
	EXPECT(strstr(in->text, "s3cret") || strstr(in->text, "-one") ||
	       !strstr(first, "s3cret-one"));
	EXPECT(streq(first, in->text) == !(found & 1));
	return found;
}

FUZZ(url_path)
{
	autofree char *path = NULL, *again = NULL;

	if (fuzz_refused(url_path_normalise(in->bytes, in->size, &path, err), err))
		return false;
	EXPECT_OK(url_path_normalise(path, strlen(path), &again, err));
	fuzz_expect_same(path, again);
	EXPECT(*path == '/' && !strstr(path, "//") && !strstr(path, "/../") &&
	       !strstr(path, "/./") && !strpbrk(path, "\\?# ") && !strcasestr(path, "%2f") &&
	       !strcasestr(path, "%2e"));
	fuzz_expect_printable(path, strlen(path), "");
	return true;
}

FUZZ(text)
{
	autofree char *escaped = text_escape_bytes(in->bytes, in->size);
	autofree char *command = text_command((char *[]){ (char *)in->text, NULL });
	autojson json_object *object = json_object_new_object(), *parsed = NULL;
	autobuf struct buf whole = { 0 }, pieces = { 0 };
	int state = 0;

	fuzz_expect_printable(escaped, strlen(escaped), "");
	fuzz_expect_printable(command, strlen(command), "");
	json_set_string(object, "text", in->text);

	autofree char *json = text_to_utf8_json(json_text(object));
	fuzz_expect_printable(json, strlen(json), "");
	EXPECT_OK(json_parse(json, strlen(json), &parsed, err));

	text_disarm(&state, in->bytes, in->size, &whole);
	text_disarm(&state, NULL, 0, &whole);
	state = 0;
	for (size_t i = 0; i < in->size; i++)
		text_disarm(&state, in->bytes + i, 1, &pieces);
	text_disarm(&state, NULL, 0, &pieces);
	fuzz_expect_same(buf_text(&whole), buf_text(&pieces));
	EXPECT(!strchr(whole.data, '\033') && !strstr(whole.data, "\xc2\x9b"));
	return true;
}
