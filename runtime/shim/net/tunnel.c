#include "runtime/shim/net/tunnel.h"

#include <sys/socket.h>

#include "common/base64.h"
#include "common/units.h"

int tunnel_ask(int fd, const char *host, uint16_t port, const char *credentials, struct error *err)
{
	autofree char *target = xasprintf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
	autobuf struct buf request = { 0 };

	buf_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
	if (credentials) {
		autofree char *digits = base64_encode(credentials, strlen(credentials));

		buf_printf(&request, "Proxy-Authorization: Basic %s\r\n", digits);
	}
	buf_add_text(&request, "\r\n");

	/* A new connection has room for far more than this. */
	errno = EMSGSIZE;
	if (send(fd, request.data, request.length, MSG_NOSIGNAL) != (ssize_t)request.length)
		return error_sys(err, "cannot write to the proxy");
	return 0;
}

static int judge(const char *status_line, struct error *err)
{
	const char *code =
		after_prefix(status_line, "HTTP/1.1 ") ?: after_prefix(status_line, "HTTP/1.0 ");
	uint64_t status;

	if (!code || !units_parse_uint(code, 999, &status))
		return error_set(err, EPROTO, "the proxy's reply is not HTTP");
	if (status / 100 == 2)
		return 0;
	return error_set(err, ECONNREFUSED, "the proxy answered with status %u%s", (unsigned)status,
			 status == 407 ? ": it wants other credentials" : "");
}

int tunnel_await(struct tunnel *tunnel, int fd, struct error *err)
{
	char bytes[TUNNEL_MAX_REPLY];
	ssize_t count = recv(fd, bytes, TUNNEL_MAX_REPLY - tunnel->length, MSG_PEEK), used = 0;

	if (count < 0)
		return error_sys(err, "cannot read from the proxy");
	if (count == 0)
		return error_set(err, ECONNRESET, "the proxy hung up");
	for (; used < count && tunnel->newlines < 2; used++, tunnel->length++) {
		if (tunnel->length < sizeof tunnel->status_line - 1)
			tunnel->status_line[tunnel->length] = bytes[used];
		if (bytes[used] != '\r')
			tunnel->newlines = bytes[used] == '\n' ? tunnel->newlines + 1 : 0;
	}
	if (recv(fd, bytes, used, 0) != used)
		return error_set(err, EIO, "cannot read from the proxy");
	if (tunnel->newlines == 2)
		return judge(tunnel->status_line, err);
	if (tunnel->length == TUNNEL_MAX_REPLY)
		return error_set(err, EMSGSIZE, "the proxy's reply is longer than %d bytes",
				 TUNNEL_MAX_REPLY);
	return -EAGAIN;
}
