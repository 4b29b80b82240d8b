#include "runtime/shim/net/publish.h"

#include <sys/queue.h>

#include "common/link_socket.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/lookup.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/peer.h"

#define OUT_OF_FILES_PAUSE_MS 100

struct listener {
	uint64_t grant_key;
	int fd;
	struct watch watch;
	struct timer pause;
	LIST_ENTRY(listener) entry;
};

static LIST_HEAD(listeners, listener) listeners;

static void on_connection(struct watch *watch, uint32_t events);

static void on_pause_over(struct timer *timer)
{
	struct listener *listener = container_of(timer, struct listener, pause);

	if (loop_watch(&listener->watch, listener->fd, EPOLLIN, on_connection) < 0)
		loop_after(timer, OUT_OF_FILES_PAUSE_MS, on_pause_over);
}

static void on_connection(struct watch *watch, uint32_t events UNUSED)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	const struct grant *grant = grant_set_find(grants_live(), listener->grant_key);
	union socket_address peer = { 0 };
	struct address from;
	int fd = accept4(watch->fd, &peer.any, &(socklen_t){ sizeof peer },
			 SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
		loop_unwatch(watch);
		loop_after(&listener->pause, OUT_OF_FILES_PAUSE_MS, on_pause_over);
	} else if (fd >= 0 && grant && address_from_socket(&peer.any, &from)) {
		flow_accept(fd, grant, &from);
	} else {
		link_socket_discard(&fd);
	}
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

		*listener = (struct listener){ grant->key, fd };
		LIST_INSERT_HEAD(&listeners, listener, entry);
		on_pause_over(&listener->pause);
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
	loop_unwatch(&listener->watch);
	loop_cancel(&listener->pause);
	link_socket_discard(&listener->fd);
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
