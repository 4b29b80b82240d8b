#include "runtime/http/request.h"

#include <stdarg.h>
#include <stdio.h>

#include "policy/url_path.h"
#include "runtime/http/protocol.h"

_Static_assert(URL_PATH_MAX <= HTTP_MAX_TEXT, "the shim is told the whole path");

static PRINTF(3) int refuse(struct request *request, unsigned status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(request->error.message, sizeof request->error.message, format, args);
	va_end(args);
	request->status = status;
	return -1;
}

static bool is_own_authority(const struct request *request, const char *text, size_t length)
{
	autofree char *port = xasprintf(":%u", request->port);
	size_t tail = strlen(port);

	if (length > tail && memcmp(text + length - tail, port, tail) == 0)
		length -= tail;
	if (!strchr(request->guest->name, ':'))
		return guest_names(request->guest, text, length);
	return length > 2 && text[0] == '[' && text[length - 1] == ']' &&
	       guest_names(request->guest, text + 1, length - 2);
}

static int refuse_name(struct request *request)
{
	return refuse(request, REQUEST_MISNAMED,
		      "the request names a host other than %s, port %u, which it was sent to",
		      request->guest->name, request->port);
}

static int check_host(struct request *request)
{
	const char *host = headers_get(&request->headers, "Host");

	if (host)
		return is_own_authority(request, host, strlen(host)) ? 0 : refuse_name(request);
	if (request->old_version && !headers_count(&request->headers, "Host"))
		return 0;
	return refuse(request, 400, "a request needs exactly one Host header");
}

static int check_target(struct request *request)
{
	const char *target = buf_text(&request->target);
	const char *scheme = request->guest->tls ? "https://" : "http://";

	for (size_t i = 0; i < request->target.length; i++)
		if ((uint8_t)target[i] <= ' ' || target[i] == 0x7f || target[i] == '#')
			return refuse(request, 400, "the target has a blank, a control or a '#'");
	if (strncasecmp(target, scheme, strlen(scheme)) == 0) {
		const char *authority = target + strlen(scheme);

		target = authority + strcspn(authority, "/?");
		if (!is_own_authority(request, authority, target - authority))
			return refuse_name(request);
	} else if (target[0] != '/') {
		return refuse(request, 400, "the target must start with / or %s", scheme);
	}

	size_t length = strcspn(target, "?");
	if (length > HTTP_MAX_TEXT)
		return refuse(request, 414, "a path may take %d bytes", HTTP_MAX_TEXT);
	request->odd_path = url_path_normalise(length ? target : "/", MAX(length, 1),
					       &request->path, &request->error) < 0;
	if (request->odd_path)
		request->path = xstrndup(target, length);
	request->query = xstrdup(target + length);
	return 0;
}

static int check_framing(struct request *request)
{
	const llhttp_t *parser = &request->parser;
	const char *coding = headers_get(&request->headers, "Transfer-Encoding");
	bool chunked = headers_count(&request->headers, "Transfer-Encoding") > 0;
	bool sized = headers_count(&request->headers, "Content-Length") > 0;

	if (chunked && (sized || request->old_version || !(parser->flags & F_CHUNKED) || !coding ||
			strcasecmp(coding, "chunked") != 0))
		return refuse(request, 400, "a body needs a length or chunks, and no other coding");
	if (parser->content_length > INT64_MAX)
		return refuse(request, 413, "the body is too long");
	request->length = chunked ? -1 : (int64_t)parser->content_length;
	request->has_body = chunked || sized;
	if (parser->method != HTTP_HEAD && !request->websocket)
		return 0;
	request->has_body = false;
	return request->length ? refuse(request, 400, "this kind of request has no body") : 0;
}

static int check_method(struct request *request)
{
	/* With these, a server would act on a method or a path other than the one we judged. */
	static const char *const overrides[] = {
		"X-HTTP-Method",  "X-HTTP-Method-Override", "X-Method-Override",
		"X-Original-URL", "X-Rewrite-URL",          NULL,
	};

	if (request->parser.method == HTTP_CONNECT)
		return refuse(request, 405, "CONNECT is not passed on");
	HEADERS_FOREACH(header, &request->headers) {
		if (headers_among(header->name, overrides))
			return refuse(request, 400, "the header %s is not passed on", header->name);
	}
	return 0;
}

static int on_head(llhttp_t *parser)
{
	struct request *request = parser->data;
	const struct headers *headers = &request->headers;

	if (parser->http_major != 1)
		return refuse(request, 505, "only HTTP/1.0 and HTTP/1.1 are served");
	request->method = llhttp_method_name(parser->method);
	request->old_version = parser->http_minor == 0;
	request->keep_alive =
		!request->old_version && !headers_list(headers, "Connection", "close");
	request->expects_continue =
		!request->old_version && headers_list(headers, "Expect", "100-continue");
	request->websocket = parser->method == HTTP_GET && parser->upgrade &&
			     headers_list(headers, "Upgrade", "websocket");
	if (check_method(request) < 0 || check_host(request) < 0 || check_target(request) < 0 ||
	    check_framing(request) < 0)
		return -1;
	request->has_head = true;
	return 0;
}

static int on_target(llhttp_t *parser, const char *bytes, size_t length)
{
	buf_add(&((struct request *)parser->data)->target, bytes, length);
	return 0;
}

static int on_name(llhttp_t *parser, const char *bytes, size_t length)
{
	buf_add(&((struct request *)parser->data)->name, bytes, length);
	return 0;
}

static int on_value(llhttp_t *parser, const char *bytes, size_t length)
{
	buf_add(&((struct request *)parser->data)->value, bytes, length);
	return 0;
}

static int on_header(llhttp_t *parser)
{
	struct request *request = parser->data;
	struct buf *name = &request->name, *value = &request->value;
	/* Trailers come after the request was judged, so they are dropped. */
	int result = request->has_head ? 0
				       : headers_add(&request->headers, buf_text(name),
						     name->length, buf_text(value), value->length);

	buf_drop(name, name->length);
	buf_drop(value, value->length);
	if (result == -E2BIG)
		return refuse(request, 431, "a request may have %d headers", HEADERS_MAX);
	return result < 0 ? refuse(request, 400, "a header is malformed") : 0;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
	buf_add(&((struct request *)parser->data)->body, bytes, length);
	return 0;
}

static int on_end(llhttp_t *parser)
{
	((struct request *)parser->data)->complete = true;
	return HPE_PAUSED;
}

void request_init(struct request *request, const struct guest *guest, uint16_t port)
{
	static const llhttp_settings_t settings = {
		.on_url = on_target,
		.on_header_field = on_name,
		.on_header_value = on_value,
		.on_header_value_complete = on_header,
		.on_headers_complete = on_head,
		.on_body = on_body,
		.on_message_complete = on_end,
	};

	*request = (struct request){ .guest = guest, .port = port };
	llhttp_init(&request->parser, HTTP_REQUEST, &settings);
	request->parser.data = request;
}

void request_free(struct request *request)
{
	buf_free(&request->target);
	buf_free(&request->name);
	buf_free(&request->value);
	buf_free(&request->body);
	headers_free(&request->headers);
	free(take(request->path));
	free(take(request->query));
}

int request_parse(struct request *request, struct buf *in)
{
	size_t length = MIN(in->length, HEADERS_MAX_BYTES - request->overhead);
	size_t body_before = request->body.length;
	bool had_head = request->has_head;

	if (length == 0)
		return refuse(request, 431, "a request's head, or its trailers, may take %d KiB",
			      (int)(HEADERS_MAX_BYTES / KIB));
	request->begun = true;

	llhttp_errno_t result = llhttp_execute(&request->parser, in->data, length);
	if (request->status)
		return -1;
	if (result != HPE_OK && result != HPE_PAUSED)
		return refuse(request, 400, "the request is malformed: %s",
			      llhttp_get_error_reason(&request->parser));
	if (result == HPE_PAUSED)
		length = llhttp_get_error_pos(&request->parser) - in->data;
	buf_drop(in, length);

	bool advanced = request->body.length > body_before || request->has_head != had_head;
	request->overhead = advanced ? 0 : request->overhead + length;
	return 0;
}

bool request_forwards(const struct request *request, const char *name)
{
	/* The first three are written afresh. A server might take the others for the host. */
	static const char *const dropped[] = {
		"Host", "Content-Length", "Expect", "Forwarded", "X-Forwarded-Host", NULL,
	};

	return !headers_among(name, dropped) && !headers_is_hop(&request->headers, name);
}
