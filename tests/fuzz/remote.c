/* Fuzzes what registries and other servers send, but for an image's layers. */
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/strv.h"
#include "images/pack/manifest.h"
#include "images/pack/needs.h"
#include "images/platform.h"
#include "images/pull/challenge.h"
#include "runtime/http/reply.h"
#include "runtime/http/secret.h"
#include "runtime/shim/net/tunnel.h"
#include "tests/fuzz/fuzz.h"

#define LAYOUT FUZZ_SCRATCH "/layout"
#define SECRET "s3cret"
#define PLACEHOLDER "PLACEHOLDER"

/* Quoting what was found must give a header that means the same. */
FUZZ(challenge)
{
	json_object *found = challenge_find(in->text, "bearer");
	autobuf struct buf again = { 0 };
	json_object_iter entry;

	if (!found)
		return false;
	buf_add_text(&again, "Bearer ,");
	json_object_object_foreachC(found, entry) {
		buf_printf(&again, "x%s=\"", entry.key);
		for (const char *c = json_object_get_string(entry.val); *c; c++)
			buf_printf(&again, "\\%c", *c);
		buf_add_text(&again, "\",");
	}

	autojson json_object *quoted = challenge_find(buf_text(&again), "bearer");
	json_object_object_foreachC(found, entry) {
		autofree char *key = xasprintf("x%s", entry.key);

		fuzz_expect_same(json_get_string(quoted, key, "(missing)"),
				 json_object_get_string(entry.val));
	}
	json_object_put(found);
	return true;
}

/* Writes a document, in which "@1" and so on stand for the digests of the blobs before it. */
static struct digest put_document(int dir, const char *name, json_object *document, char **digests)
{
	autobuf struct buf text = { 0 };
	size_t count = strv_length(digests);

	for (const char *c = json_text(document); *c; c++) {
		if (digests && *c == '@' && c[1] > '0' && (size_t)(c[1] - '0') <= count)
			buf_add_text(&text, digests[*++c - '1']);
		else
			buf_add(&text, c, 1);
	}

	struct digest digest = digest_of(text.data, text.length);
	autofree char *path = xasprintf("blobs/sha256/%s", digest_hex(&digest));
	autoclose int fd = openat(dir, name ?: path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	EXPECT(file_write_all(fd, text.data, text.length) == 0);
	return digest;
}

/* {"name", "blobs": [documents], "index.json", "manifest.json", "oci-layout"} */
FUZZ(manifest)
{
	static struct manifest manifest;
	autojson json_object *files = NULL, *document = NULL, *config = NULL;
	autostrv char **digests = NULL;
	struct image_name name;

	if (fuzz_refused(json_parse(in->bytes, in->size, &files, err), err) ||
	    image_name_parse(json_get_string(files, "name", "a"), &name, err) < 0)
		return false;

	autoclose int dir = fuzz_fresh_folder(LAYOUT);
	const struct layout layout = { dir };

	EXPECT(mkdirat(dir, "blobs", 0700) == 0 && mkdirat(dir, "blobs/sha256", 0700) == 0);
	JSON_FOREACH(blob, json_get(files, "blobs"))
		strv_add(&digests, put_document(dir, NULL, blob.value, digests).text);
	for (const char *const *file =
		     (const char *[]){ "index.json", "manifest.json", "oci-layout", NULL };
	     *file; file++)
		if (json_get(files, *file))
			put_document(dir, *file, json_get(files, *file), digests);

	if (!manifest_present(&layout) ||
	    fuzz_refused(manifest_find(&layout, &name, &manifest, err), err))
		return false;
	EXPECT(manifest.layer_count <= IMAGE_MAX_LAYERS && *manifest.config.path);
	if (fuzz_refused(layout_read_json(&layout, &manifest.config, &document, err), err))
		return false;
	EXPECT(!*manifest.config.digest.text ||
	       strv_contains(digests, manifest.config.digest.text));
	return !fuzz_refused(platform_check_config(document, err)
				     ?: pack_config(json_get(document, "config"), &config, err),
			     err);
}

/* An ELF file or a script. */
FUZZ(program)
{
	static struct pack pack;
	autoclose int fd = fuzz_file(in->bytes, in->size);
	CLEANUP(needs_free) struct needs needs;

	pack.layers[0].fd = fd;
	if (fuzz_refused(needs_read(&pack, &(struct inode){ { in->size } }, &needs, err), err))
		return false;
	STRV_FOREACH(library, needs.libraries)
		EXPECT(memmem(in->bytes, in->size, *library, strlen(*library) + 1));
	return needs.interpreter || needs.libraries;
}

FUZZ(loader_cache)
{
	const char *path = needs_look_up(&(struct buf){ (char *)in->bytes, in->size }, "libc");

	EXPECT(!path || (path >= in->bytes && path + strlen(path) < in->bytes + in->size));
	return path;
}

/* However a body is cut, the secret is gone from it, and the rest is the same. */
FUZZ(redaction)
{
	CLEANUP(swaps_free) struct swaps swaps = { 0 };
	CLEANUP(redact_free) struct redactor redactor = { { &swaps, &swaps } };
	autobuf struct buf whole = { 0 }, pieces = { 0 };
	size_t terms = fuzz_number(in, 1), cut = terms / 2 % 16 + 1;

	swaps_add(&swaps, SECRET, PLACEHOLDER);
	swaps_add(&swaps, "abab", "X");
	swaps_add(&swaps, "retab", "Y");
	redact_whole(&redactor, in->bytes, in->size, &whole);
	for (size_t at = 0; at < in->size; at += cut)
		redact_piece(&redactor, in->bytes + at, MIN(cut, in->size - at), terms % 2,
			     &pieces);
	redact_piece(&redactor, NULL, 0, REDACT_HOLD_NOTHING, &pieces);
	EXPECT(!memmem(buf_text(&pieces), pieces.length, SECRET, strlen(SECRET)));
	EXPECT(whole.length == pieces.length &&
	       !memcmp(buf_text(&whole), pieces.data, whole.length));
	return strstr(whole.data, PLACEHOLDER);
}

static int collect_body(llhttp_t *parser, const char *bytes, size_t length)
{
	buf_add(parser->data, bytes, length);
	return 0;
}

/* What the guest is sent must be a reply that llhttp reads, with the secret nowhere in it. */
static void check_reply(const struct reply *reply, size_t head, struct buf *out)
{
	autobuf struct buf body = { 0 };
	llhttp_t parser;

	for (const char *c = buf_text(out); c < out->data + head; c++)
		EXPECT(*c && (*c == '\r') == (c + 1 < out->data + head && c[1] == '\n'));
	if (reply->framing == REPLY_CHUNKED) {
		llhttp_init(&parser, HTTP_RESPONSE,
			    &(llhttp_settings_t){ .on_body = collect_body });
		parser.data = &body;
		EXPECT_SAYING(llhttp_execute(&parser, out->data, out->length) == HPE_OK, out->data);
	}
	EXPECT(!reply->redact || (!memmem(out->data, head, SECRET, strlen(SECRET)) &&
				  !memmem(buf_text(&body), body.length, SECRET, strlen(SECRET))));
}

/* A byte of terms, then the head's lines, and the body or a WebSocket's frames. */
FUZZ(http_reply)
{
	unsigned terms = fuzz_number(in, 1);
	const struct request request = { .method = terms & 2 ? "HEAD" : "GET",
					 .websocket = terms & 4,
					 .old_version = terms & 8,
					 .keep_alive = true,
					 .complete = true };
	const size_t cut = (terms >> 4) * (terms >> 4) + 1;
	autobuf struct buf out = { 0 };
	CLEANUP(reply_free) struct reply reply;
	long status = 0;

	secret_set(0, PLACEHOLDER, SECRET);
	reply_init(&reply, &request, &out);
	reply.redact = terms & 1;
	while (in->size > 0 && !reply.started) {
		autofree char *line = fuzz_piece(in, '\n');

		if (!reply.reason)
			status = strtol(line + strcspn(line, " "), NULL, 10);
		if (fuzz_refused(reply_add_line(&reply, status, line, strlen(line), err), err))
			return false;
	}

	size_t head = out.length;
	for (size_t at = 0; at < in->size; at += cut)
		if (reply_add_body(&reply, in->bytes + at, MIN(cut, in->size - at)) < 0)
			return false;
	if (reply_finish(&reply) < 0)
		return false;
	check_reply(&reply, head, &out);
	return true;
}

/* Reads frames as a client would. A message, or a control frame, must not hold the secret. */
static void check_frames(struct fuzz_input frames)
{
	autobuf struct buf message = { 0 };

	while (frames.size > 0) {
		uint8_t first = fuzz_number(&frames, 1);
		uint64_t length = fuzz_number(&frames, 1);

		EXPECT(length <= 126);
		if (length == 126)
			length = be16toh(fuzz_number(&frames, 2));
		EXPECT(length <= frames.size &&
		       !memmem(frames.bytes, length, SECRET, strlen(SECRET)));
		if (!(first & 8))
			buf_add(&message, frames.bytes, length);
		EXPECT(!memmem(buf_text(&message), message.length, SECRET, strlen(SECRET)));
		if ((first & 0x88) == 0x80)
			buf_drop(&message, message.length);
		frames.bytes += length;
		frames.size -= length;
	}
}

FUZZ(websocket)
{
	CLEANUP(swaps_free) struct swaps swaps = { 0 };
	CLEANUP(redact_free) struct redactor redactor = { { &swaps, &swaps } };
	struct websocket socket = { 0 };
	autobuf struct buf out = { 0 };
	size_t cut = fuzz_number(in, 1) + 1;
	int result = 0;

	swaps_add(&swaps, SECRET, PLACEHOLDER);
	for (size_t at = 0; at < in->size && result == 0; at += cut)
		result = websocket_redact(&socket, &redactor, in->bytes + at,
					  MIN(cut, in->size - at), &out);
	check_frames((struct fuzz_input){ out.data, out.length });
	return result == 0;
}

/* Gives the verdict on a reply that comes in pieces, and how many of its bytes were taken. */
static int hear_proxy(const struct fuzz_input *in, size_t cut, size_t *taken, struct error *err)
{
	struct tunnel tunnel = { 0 };
	int ends[2], result = -EAGAIN, unread = 0;

	EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	for (*taken = 0; *taken < in->size && result == -EAGAIN;) {
		const size_t count = MIN(cut, in->size - *taken);

		EXPECT(send(ends[1], in->bytes + *taken, count, 0) == (ssize_t)count);
		*taken += count;
		result = tunnel_await(&tunnel, ends[0], err);
	}
	EXPECT(ioctl(ends[0], FIONREAD, &unread) == 0);
	*taken -= unread;
	close(ends[0]);
	close(ends[1]);
	return result;
}

/* A byte that says where to cut, and a proxy's answer to CONNECT. */
FUZZ(proxy_reply)
{
	const size_t cut = fuzz_number(in, 1) + 1;
	size_t taken, in_pieces;
	const int result = hear_proxy(in, SIZE_MAX, &taken, err);

	EXPECT(hear_proxy(in, cut, &in_pieces, err) == result && in_pieces == taken);
	EXPECT(taken <= TUNNEL_MAX_REPLY && !strstr(err->message, SECRET));
	if (result == -EAGAIN || fuzz_refused(result, err))
		return false;
	EXPECT(!memcmp(in->bytes, "HTTP/1.", 7) && in->bytes[9] == '2');
	/* None of the tunnel's own data is taken. */
	EXPECT(in->bytes[taken - 1] == '\n' && !memmem(in->bytes, taken - 1, "\r\n\r\n", 4));
	return true;
}
