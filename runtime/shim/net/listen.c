#include "runtime/shim/net/listen.h"

#include <sys/queue.h>

#include "runtime/shim/grants.h"
#include "runtime/shim/net/acceptor.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/lookup.h"

/* One sender of datagrams. Its flow has the other end of a socket pair. */
struct sender {
	struct listener *listener; /* NULL once that has closed */
	struct wire_inbound ends;
	struct watch pair;
	LIST_ENTRY(sender) entry;
};

struct listener {
	uint32_t id;
	struct wire_listener wish;
	struct acceptor acceptor; /* TCP */
	struct watch datagrams;   /* UDP */
	LIST_ENTRY(listener) entry;
};

union packet_info {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static LIST_HEAD(, listener) listeners;
static LIST_HEAD(, sender) senders;
static size_t listener_count;
static char payload[UINT16_MAX];

static struct address address_of(const struct in6_addr *wire)
{
	struct address address;

	memcpy(address.bytes, wire, sizeof address.bytes);
	return address;
}

static struct in6_addr wire_of(const union socket_address *name)
{
	struct address address = { 0 };
	struct in6_addr wire;

	address_from_socket(&name->any, &address);
	memcpy(&wire, address.bytes, sizeof wire);
	return wire;
}

static bool is_v4(const struct listener *listener)
{
	return IN6_IS_ADDR_V4MAPPED(&listener->wish.address);
}

static struct wire_inbound ends_of(const struct listener *listener,
				   const union socket_address *from, struct in6_addr to)
{
	return (struct wire_inbound){ wire_of(from), to, ntohs(from->v4.sin_port),
				      listener->wish.port, listener->wish.protocol };
}

static void on_connection(struct acceptor *acceptor, int fd, const union socket_address *from)
{
	union socket_address to = { 0 };

	getsockname(fd, &to.any, &(socklen_t){ sizeof to });

	const struct wire_inbound ends =
		ends_of(container_of(acceptor, struct listener, acceptor), from, wire_of(&to));
	flow_accept_for_engine(fd, &ends);
}

/* UDP */

/* From the very address that the sender wrote to, or a connected socket would not hear it. */
static void send_reply(const struct sender *sender, size_t size)
{
	const struct wire_inbound *ends = &sender->ends;
	const bool v4 = is_v4(sender->listener);
	struct sockaddr_in to4 = { AF_INET, htons(ends->from_port), { ends->from.s6_addr32[3] } };
	struct sockaddr_in6 to6 = { AF_INET6, htons(ends->from_port), .sin6_addr = ends->from };
	const struct in_pktinfo info4 = { .ipi_spec_dst = { ends->to.s6_addr32[3] } };
	const struct in6_pktinfo info6 = { .ipi6_addr = ends->to };
	const size_t info_size = v4 ? sizeof info4 : sizeof info6;
	union packet_info control = { { CMSG_LEN(info_size), v4 ? IPPROTO_IP : IPPROTO_IPV6,
					v4 ? IP_PKTINFO : IPV6_PKTINFO } };
	const struct msghdr message = { v4 ? (void *)&to4 : &to6,
					v4 ? sizeof to4 : sizeof to6,
					&(struct iovec){ payload, size },
					1,
					&control,
					CMSG_SPACE(info_size) };

	memcpy(CMSG_DATA(&control.header), v4 ? (const void *)&info4 : &info6, info_size);
	sendmsg(sender->listener->datagrams.fd, &message, 0);
}

static void on_reply(struct watch *watch, uint32_t events)
{
	struct sender *sender = container_of(watch, struct sender, pair);
	ssize_t size = recv(watch->fd, payload, sizeof payload, 0);

	if (size <= 0 && events & (EPOLLHUP | EPOLLERR)) {
		loop_close(watch);
		LIST_REMOVE(sender, entry);
		free(sender);
	} else if (size >= 0 && sender->listener) {
		send_reply(sender, size);
	}
}

static const struct sender *find_or_add_sender(struct listener *listener,
					       const struct wire_inbound *ends)
{
	struct sender *sender;
	int pair[2];

	LIST_FOREACH(sender, &senders, entry)
		if (sender->listener == listener && memcmp(&sender->ends, ends, sizeof *ends) == 0)
			return sender;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
		return NULL;

	sender = xcalloc(1, sizeof *sender);
	*sender = (struct sender){ listener, *ends };
	if (loop_watch(&sender->pair, pair[0], EPOLLIN, on_reply) < 0) {
		close(pair[0]);
		close(pair[1]);
		free(sender);
		return NULL;
	}
	LIST_INSERT_HEAD(&senders, sender, entry);
	flow_accept_for_engine(pair[1], ends);
	return sender;
}

static void on_datagram(struct watch *watch, uint32_t events UNUSED)
{
	struct listener *listener = container_of(watch, struct listener, datagrams);
	union socket_address from = { 0 };
	union packet_info control = { 0 };
	struct msghdr message = { &from, sizeof from, &(struct iovec){ payload, sizeof payload },
				  1,     &control,    sizeof control };
	ssize_t size = recvmsg(watch->fd, &message, 0);
	struct in6_addr to = listener->wish.address;

	if (size < 0 || !CMSG_FIRSTHDR(&message))
		return;
	if (is_v4(listener))
		memcpy(&to.s6_addr32[3],
		       CMSG_DATA(&control.header) + offsetof(struct in_pktinfo, ipi_spec_dst),
		       sizeof(struct in_addr));
	else
		memcpy(&to, CMSG_DATA(&control.header), sizeof to);

	const struct wire_inbound ends = ends_of(listener, &from, to);
	const struct sender *sender = find_or_add_sender(listener, &ends);
	if (sender)
		send(sender->pair.fd, payload, size, MSG_NOSIGNAL);
}

/* Opening and closing */

static int open_socket(const struct listener *listener)
{
	const struct wire_listener *wish = &listener->wish;
	const bool v4 = is_v4(listener), tcp = wish->protocol == IPPROTO_TCP;
	const struct {
		bool wanted;
		int level, name, value;
	} options[] = {
		{ tcp, SOL_SOCKET, SO_REUSEADDR, 1 },
		{ wish->shared, SOL_SOCKET, SO_REUSEPORT, 1 },
		{ !v4, IPPROTO_IPV6, IPV6_V6ONLY, wish->only_v6 != 0 },
		{ !tcp && v4, IPPROTO_IP, IP_PKTINFO, 1 },
		{ !tcp && !v4, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1 },
	};
	const struct address address = address_of(&wish->address);
	struct sockaddr_storage name;
	socklen_t size = address_to_socket(&address, wish->port, &name);
	autoclose int fd = engine_socket(name.ss_family, tcp ? SOCK_STREAM : SOCK_DGRAM);

	for (size_t i = 0; fd >= 0 && i < ARRAY_LEN(options); i++)
		if (options[i].wanted && setsockopt(fd, options[i].level, options[i].name,
						    &options[i].value, sizeof(int)) < 0)
			return -1;
	if (fd < 0 || bind(fd, (struct sockaddr *)&name, size) < 0 ||
	    (tcp && listen(fd, SOMAXCONN) < 0))
		return -1;
	return take_fd(&fd);
}

static int start(struct listener *listener)
{
	int fd = open_socket(listener);

	if (fd >= 0 && listener->wish.protocol == IPPROTO_TCP)
		acceptor_start(&listener->acceptor, fd, on_connection);
	else if (fd >= 0 && loop_watch(&listener->datagrams, fd, EPOLLIN, on_datagram) < 0)
		close_fd(&fd);
	return fd;
}

void listen_note_opened(uint32_t id, const struct wire_listener *wish)
{
	const struct access access = { GRANT_PUBLISH, .protocol = wish->protocol,
				       .port = wish->port, .engine = true };

	if ((wish->protocol != IPPROTO_TCP && wish->protocol != IPPROTO_UDP) || wish->port == 0 ||
	    !policy_decide(grants_live(), &access, grants_now()).allowed)
		return;

	struct listener *listener = xcalloc(1, sizeof *listener);
	*listener = (struct listener){ id, *wish };
	if (listener_count < LISTEN_MAX_PORTS && start(listener) >= 0) {
		listener_count++;
		LIST_INSERT_HEAD(&listeners, listener, entry);
		return;
	}
	free(listener);

	bool full = listener_count == LISTEN_MAX_PORTS;
	autofree char *text = xasprintf("port %u can be reached only inside the container: %s",
					wish->port, full ? "it has too many" : strerror(errno));
	denial_by_limit(&access, full ? "too_many_ports" : "cannot_listen", text);
}

static void stop(struct listener *listener)
{
	struct sender *sender;

	LIST_FOREACH(sender, &senders, entry)
		if (sender->listener == listener)
			sender->listener = NULL;
	acceptor_stop(&listener->acceptor);
	loop_close(&listener->datagrams);
	listener_count--;
	LIST_REMOVE(listener, entry);
	free(listener);
}

void listen_note_closed(uint32_t id)
{
	struct listener *listener = LIST_FIRST(&listeners);

	while (listener && listener->id != id)
		listener = LIST_NEXT(listener, entry);
	if (listener)
		stop(listener);
}

void listen_stop(void)
{
	for (struct listener *listener = LIST_FIRST(&listeners), *next; listener; listener = next) {
		next = LIST_NEXT(listener, entry);
		stop(listener);
	}
}
