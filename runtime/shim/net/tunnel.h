/*
 * Asks an HTTP proxy for a tunnel. It does not trust the proxy: of its reply it keeps only the
 * status code, since the rest could repeat our credentials.
 */
#pragma once

#include "common/error.h"

#define TUNNEL_MAX_REPLY 4096

/* What has been read of the reply. It starts as zero. */
struct tunnel {
	char status_line[sizeof "HTTP/1.1 200"];
	size_t length;
	unsigned newlines; /* in a row, at the end */
};

/* `credentials` is "user:password", or NULL. */
int tunnel_ask(int fd, const char *host, uint16_t port, const char *credentials, struct error *err);
/* Returns 0 once the tunnel is open, having read none of its data, or -EAGAIN until then. */
int tunnel_await(struct tunnel *tunnel, int fd, struct error *err);
