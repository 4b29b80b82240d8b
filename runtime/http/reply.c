#include "runtime/http/reply.h"

#include "runtime/http/secret.h"

void reply_init(struct reply *reply, const struct request *request, struct buf *out)
{
	*reply = (struct reply){
		.request = request,
		.out = out,
		.redactor.sets = { secret_swaps(), &reply->made },
	};
}

static void forget_head(struct reply *reply)
{
	free(take(reply->reason));
	headers_free(&reply->headers);
}

void reply_free(struct reply *reply)
{
	forget_head(reply);
	swaps_free(&reply->made);
	redact_free(&reply->redactor);
}

/* Whether there is no such header, or just one whose value is in the table. */
static bool is_absent_or(const struct reply *reply, const char *name, const char *const *table)
{
	const char *value = headers_get(&reply->headers, name);

	return value ? headers_among(value, table) : !headers_count(&reply->headers, name);
}

static int check_head(const struct reply *reply, long status, struct error *err)
{
	static const char *const chunked[] = { "chunked", NULL };
	/* libcurl undoes these. While paused, it keeps what one read gives: 17 MiB at most. */
	static const char *const codings[] = { "", "identity", "gzip", "deflate", NULL };

	if (!is_absent_or(reply, "Transfer-Encoding", chunked))
		return error_set(err, EPROTO, "it used a transfer coding other than chunked");
	if (status == 101 &&
	    (!reply->request->websocket || !headers_list(&reply->headers, "Upgrade", "websocket")))
		return error_set(err, EPROTO, "it switched to a protocol that was not asked for");
	if (!reply->redact)
		return 0;
	if (status == 206)
		return error_set(err, EPROTO, "it sent part of a body, which may split a secret");
	if (!is_absent_or(reply, "Content-Encoding", codings) ||
	    headers_count(&reply->headers, "Sec-WebSocket-Extensions"))
		return error_set(err, EPROTO, "its encoding cannot be searched for secrets");
	return 0;
}

static int64_t declared_length(const struct reply *reply)
{
	const char *text = headers_get(&reply->headers, "Content-Length");
	size_t digits = text ? strspn(text, "0123456789") : 0;

	if (!digits || digits > 18 || text[digits] ||
	    headers_count(&reply->headers, "Transfer-Encoding"))
		return -1;
	return strtoll(text, NULL, 10);
}

static enum reply_framing choose_framing(const struct reply *reply, long status)
{
	if (status == 101)
		return REPLY_WEBSOCKET;
	if (status == 204 || status == 304 || streq(reply->request->method, "HEAD"))
		return REPLY_EMPTY;
	/* A placeholder need not be as long as its secret. */
	if (reply->left >= 0 && !reply->redact)
		return REPLY_SIZED;
	return reply->request->old_version ? REPLY_UNTIL_CLOSE : REPLY_CHUNKED;
}

static bool forwards(const struct reply *reply, const char *name)
{
	/* Alt-Svc would send the client to protocols that we do not serve. */
	static const char *const dropped[] = { "Content-Length", "Alt-Svc", NULL };
	static const char *const untrue_if_redacted[] = { "Content-Encoding", "Accept-Ranges",
							  NULL };

	return !headers_among(name, dropped) && !headers_is_hop(&reply->headers, name) &&
	       !(reply->redact && headers_among(name, untrue_if_redacted));
}

static void start(struct reply *reply, long status)
{
	const struct request *request = reply->request;
	struct buf *out = reply->out;

	reply->started = true;
	reply->left = declared_length(reply);
	reply->framing = choose_framing(reply, status);
	reply->hold = reply->left >= 0 ? REDACT_HOLD_FIXED : REDACT_HOLD_LINE;
	reply->keep_alive = request->keep_alive && request->complete && !request->websocket;

	buf_printf(out, "HTTP/1.1 %03ld %s\r\n", status, reply->reason);
	HEADERS_FOREACH(header, &reply->headers) {
		if (forwards(reply, header->name))
			buf_printf(out, "%s: %s\r\n", header->name, header->value);
	}
	if (reply->framing == REPLY_SIZED ||
	    (reply->framing == REPLY_EMPTY && reply->left >= 0 && status != 204))
		buf_printf(out, "Content-Length: %lld\r\n", (long long)reply->left);
	if (reply->framing == REPLY_CHUNKED)
		buf_add_text(out, "Transfer-Encoding: chunked\r\n");
	if (reply->framing == REPLY_WEBSOCKET)
		buf_add_text(out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
	else if (!reply->keep_alive)
		buf_add_text(out, "Connection: close\r\n");
	buf_add_text(out, "\r\n");
}

static int end_head(struct reply *reply, long status, struct error *err)
{
	bool interim = status >= 100 && status < 200 && status != 101;

	if (!reply->reason || status < 100 || status > 999)
		return error_set(err, EPROTO, "its status line is malformed");
	if (!interim && check_head(reply, status, err) < 0)
		return -err->code;
	if (!interim)
		start(reply, status);
	forget_head(reply);
	return 0;
}

/* What follows the version and the code. */
static char *reason_phrase(const char *line)
{
	for (int field = 0; field < 2; field++) {
		line += strcspn(line, " ");
		line += strspn(line, " ");
	}
	return xstrndup(line, strcspn(line, "\r\n"));
}

int reply_add_line(struct reply *reply, long status, const char *line, size_t length,
		   struct error *err)
{
	autobuf struct buf clean = { 0 };

	/* Trailers are dropped. */
	if (reply->started)
		return 0;
	reply->head_bytes += length;
	if (reply->head_bytes > HEADERS_MAX_BYTES)
		return error_set(err, E2BIG, "its head is over %d KiB",
				 (int)(HEADERS_MAX_BYTES / KIB));
	while (length && (line[length - 1] == '\n' || line[length - 1] == '\r'))
		length--;
	if (length == 0)
		return end_head(reply, status, err);

	if (reply->redact)
		redact_whole(&reply->redactor, line, length, &clean);
	else
		buf_add(&clean, line, length);

	const char *text = buf_text(&clean), *colon = strchr(text, ':');
	if (!reply->reason)
		reply->reason = reason_phrase(text);
	else if (!colon || headers_add(&reply->headers, text, colon - text, colon + 1,
				       text + clean.length - colon - 1) < 0)
		return error_set(err, EPROTO, "it sent a malformed header, or more than %d",
				 HEADERS_MAX);
	return 0;
}

static void add_piece(struct reply *reply, const char *bytes, size_t length)
{
	bool chunk = reply->framing == REPLY_CHUNKED && length;

	if (chunk)
		buf_printf(reply->out, "%zx\r\n", length);
	buf_add(reply->out, bytes, length);
	if (chunk)
		buf_add_text(reply->out, "\r\n");
}

static void add_redacted(struct reply *reply, const char *bytes, size_t length,
			 enum redact_hold hold)
{
	autobuf struct buf clean = { 0 };

	redact_piece(&reply->redactor, bytes, length, hold, &clean);
	add_piece(reply, clean.data, clean.length);
}

int reply_add_body(struct reply *reply, const char *bytes, size_t length)
{
	if (!reply->started || (reply->framing == REPLY_EMPTY && length))
		return -1;
	if (reply->framing == REPLY_SIZED) {
		if (length > (uint64_t)reply->left)
			return -1;
		reply->left -= (int64_t)length;
	}
	if (!reply->redact)
		add_piece(reply, bytes, length);
	else if (reply->framing != REPLY_WEBSOCKET)
		add_redacted(reply, bytes, length, reply->hold);
	else if (websocket_redact(&reply->websocket, &reply->redactor, bytes, length, reply->out))
		return -1;
	return 0;
}

int reply_finish(struct reply *reply)
{
	if (!reply->started || (reply->framing == REPLY_SIZED && reply->left))
		return -1;
	if (reply->redact && reply->framing != REPLY_WEBSOCKET)
		add_redacted(reply, NULL, 0, REDACT_HOLD_NOTHING);
	if (reply->framing == REPLY_CHUNKED)
		buf_add_text(reply->out, "0\r\n\r\n");
	return 0;
}

void reply_refuse(struct reply *reply, unsigned status, const char *text)
{
	autobuf struct buf body = { 0 };

	buf_add_text(&body, "sandboxd: ");
	/* An error may quote the server. */
	if (reply->redact)
		redact_whole(&reply->redactor, text, strlen(text), &body);
	else
		buf_add_text(&body, text);
	buf_add_text(&body, "\n");
	buf_printf(reply->out,
		   "HTTP/1.1 %u %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
		   "Content-Length: %zu\r\nConnection: close\r\n\r\n",
		   status, status < 500 ? "Refused by sandboxd" : "Failed in sandboxd",
		   body.length);
	if (!reply->request->method || !streq(reply->request->method, "HEAD"))
		buf_add(reply->out, body.data, body.length);
	reply->started = true;
}
