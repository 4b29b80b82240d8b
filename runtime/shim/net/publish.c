#include "runtime/shim/net/publish.h"

#include <sys/queue.h>

#include "common/link_socket.h"
#include "runtime/shim/net/acceptor.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/peer.h"

struct listener {
	uint64_t grant_key;
	struct acceptor acceptor;
	LIST_ENTRY(listener) entry;
};

static LIST_HEAD(listeners, listener) listeners;

static void on_connection(struct acceptor *acceptor, int fd, const union socket_address *peer)
{
	const struct grant *grant = grant_set_find(
		grants_live(), container_of(acceptor, struct listener, acceptor)->grant_key);
	struct address from;

	if (grant && address_from_socket(&peer->any, &from))
		flow_accept(fd, grant, &from);
	else
		link_socket_discard(&fd);
}

/* Writes the port that it got into the grant. */
static int open_listener(struct grant *grant, struct error *err)
{
	struct sockaddr_storage address;
	union socket_address bound = { 0 };
	socklen_t size = address_to_socket(&grant->address, grant->host_port, &address);
	autoclose int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	const int on = 1;

	/* The node policy judged an IPv6 address, which must not bring the IPv4 ones with it. */
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
	    (address.ss_family == AF_INET6 &&
	     setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) < 0) ||
	    bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, &bound.any, &size) < 0) {
		error_sys(err, "cannot listen on port %u of %s", grant->host_port,
			  address_format(&grant->address).text);
		if (err->code == EADDRINUSE || err->code == EACCES)
			error_hint(err, "choose another, or have a free one picked: --publish %u",
				   grant->port);
		return -err->code;
	}
	grant->host_port = ntohs(bound.v4.sin_port);
	return take_fd(&fd);
}

static void start(struct grant *grant, const char *secret UNUSED)
{
	struct error err;
	int fd = open_listener(grant, &err);

	if (fd >= 0) {
		struct listener *listener = xcalloc(1, sizeof *listener);

		listener->grant_key = grant->key;
		LIST_INSERT_HEAD(&listeners, listener, entry);
		acceptor_start(&listener->acceptor, fd, on_connection);
	}
	grants_started(grant, fd < 0 ? &err : NULL);
}

static void stop(const struct grant *grant)
{
	struct listener *listener = LIST_FIRST(&listeners);

	while (listener && listener->grant_key != grant->key)
		listener = LIST_NEXT(listener, entry);
	if (!listener)
		return;
	acceptor_stop(&listener->acceptor);
	LIST_REMOVE(listener, entry);
	free(listener);
	flow_review(net_why_stopped(grant));
}

void publish_announce(void)
{
	for (size_t i = 0; i < grants_live()->count; i++) {
		const struct grant *grant = &grants_live()->grants[i];

		if (grant->kind != GRANT_PUBLISH)
			continue;

		autofree char *text = xasprintf(
			address_is_v4(&grant->address) ? "port %u is published at %s:%u"
						       : "port %u is published at [%s]:%u",
			grant->port, address_format(&grant->address).text, grant->host_port);
		peer_notify(text, NULL);
	}
}

const struct grant_driver publish_driver = { start, stop };
