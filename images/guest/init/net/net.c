#include "images/guest/init/net/net.h"

#include <arpa/nameser.h>
#include <sys/socket.h>

#include "common/link_socket.h"
#include "common/wire_net.h"
#include "images/guest/init/net/capture.h"
#include "images/guest/init/net/dns.h"
#include "images/guest/init/net/mirror.h"
#include "images/guest/init/net/packet.h"
#include "images/guest/init/net/ports.h"

/* The kernel finishes a handshake at once, unless the program has given up on its connect(). */
#define HANDSHAKE_PATIENCE_MS 250
#define BUCKETS 256

struct flow {
	uint32_t id;
	struct packet first; /* of an outbound flow */
	bool holds_syn, findable;
	uint32_t ticket; /* of that SYN */
	struct timer handshake;
	/* UDP: our end of the socket pair that `end` has. Inbound: a socket that is connecting. */
	struct watch local;
	uint16_t port; /* inbound: still to be tried on IPv6, or 0 */
	struct link_socket end;
	LIST_ENTRY(flow) by_id, by_ends;
};

static struct link *host;
static LIST_HEAD(bucket, flow) ids[BUCKETS];
/* The flows that the workload's packets may still be meant for, by source port. */
static struct bucket ports[BUCKETS];

static struct flow *find_id(uint32_t id)
{
	struct flow *flow;

	LIST_FOREACH(flow, &ids[id % BUCKETS], by_id)
		if (flow->id == id)
			break;
	return flow;
}

static struct bucket *bucket_of(const struct packet_ends *ends)
{
	return &ports[ntohs(ends->source_port) / 2 % BUCKETS];
}

static struct flow *find_ends(const struct packet_ends *ends)
{
	struct flow *flow;

	LIST_FOREACH(flow, bucket_of(ends), by_ends)
		if (memcmp(&flow->first.ends, ends, sizeof *ends) == 0)
			break;
	return flow;
}

static void stop_finding(struct flow *flow)
{
	if (flow->findable)
		LIST_REMOVE(flow, by_ends);
	flow->findable = false;
	loop_cancel(&flow->handshake);
}

static void release_syn(struct flow *flow, bool pass)
{
	if (flow->holds_syn)
		capture_release(flow->ticket, pass);
	flow->holds_syn = false;
}

static void destroy(struct flow *flow)
{
	release_syn(flow, false);
	stop_finding(flow);
	link_socket_close(&flow->end);
	loop_close(&flow->local);
	LIST_REMOVE(flow, by_id);
	free(flow);
}

static void give_up(struct flow *flow)
{
	link_send(host, WIRE_FLOW_RESET, flow->id, &(uint32_t){ WIRE_RESET_REFUSED },
		  sizeof(uint32_t));
	link_socket_reset(&flow->end);
	destroy(flow);
}

static void on_done(struct link_socket *end, bool failed)
{
	(failed ? give_up : destroy)(container_of(end, struct flow, end));
}

static struct flow *add(uint32_t id)
{
	struct flow *flow = xcalloc(1, sizeof *flow);

	flow->id = id;
	flow->end.done = on_done;
	LIST_INSERT_HEAD(&ids[id % BUCKETS], flow, by_id);
	return flow;
}

/* Outbound */

static void on_datagram(struct watch *watch, uint32_t events UNUSED)
{
	static char payload[UINT16_MAX];
	const struct flow *flow = container_of(watch, struct flow, local);

	for (ssize_t size; (size = recv(watch->fd, payload, sizeof payload, 0)) >= 0;)
		packet_reply_udp(&flow->first, payload, size);
}

/* The pair holds the datagrams that come before the host's answer, and drops an excess. */
static int pair_up(struct flow *flow)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
		return -1;
	flow->end.datagrams = true;
	link_socket_attach(&flow->end, pair[1]);
	if (loop_watch(&flow->local, pair[0], EPOLLIN, on_datagram) == 0)
		return 0;
	close(pair[0]);
	return -1;
}

static bool is_for_resolver(const struct packet_ends *ends)
{
	return !mirror_is_on() &&
	       memcmp(&ends->destination, &ADDRESS_RESOLVER, sizeof ends->destination) == 0;
}

/* From now on, the packets that have this one's ends belong to the flow. */
static int claim_ends(struct flow *flow, const struct packet *packet)
{
	flow->first = *packet;
	flow->findable = true;
	LIST_INSERT_HEAD(bucket_of(&packet->ends), flow, by_ends);
	return packet->ends.protocol == IPPROTO_UDP ? pair_up(flow) : 0;
}

static struct flow *ask_host(const struct packet *packet)
{
	static uint32_t count;
	const struct in6_addr *to = &packet->ends.destination;
	const char *name = dns_name_of(to);
	struct wire_flow request = { packet->ends.protocol,
				     address_is_v4(to) ? WIRE_TO_IPV4 : WIRE_TO_IPV6,
				     ntohs(packet->ends.destination_port) };
	uint32_t id;

	if (!request.port || is_for_resolver(&packet->ends) ||
	    (!name && !mirror_is_on() && dns_is_made_up(to)))
		return NULL;
	if (name) {
		request.destination = WIRE_TO_NAME;
		memcpy(request.host, name, strlen(name) + 1);
	} else {
		memcpy(request.host, address_bytes(to), address_size(to));
	}
	do
		id = WIRE_FIRST_OUTBOUND + count++ % WIRE_FLOW_IDS;
	while (find_id(id));

	struct flow *flow = add(id);
	if (claim_ends(flow, packet) < 0) {
		destroy(flow);
		return NULL;
	}
	link_send(host, WIRE_FLOW_OUT, id, &request, sizeof request);
	return flow;
}

static void take_syn(const struct packet *packet, uint32_t ticket)
{
	struct flow *flow = find_ends(&packet->ends) ?: ask_host(packet);

	if (!flow) {
		capture_release(ticket, false);
		packet_reply_error(packet, PACKET_REFUSED);
		return;
	}
	/* A later SYN may be from a new socket that has the same port. */
	release_syn(flow, false);
	flow->first = *packet;
	flow->ticket = ticket;
	flow->holds_syn = true;
	if (flow->handshake.active)
		release_syn(flow, true);
}

static void take_datagram(const struct packet *packet, const uint8_t *payload, size_t size)
{
	uint8_t reply[DNS_MAX_REPLY];

	if (is_for_resolver(&packet->ends) &&
	    ntohs(packet->ends.destination_port) == NS_DEFAULTPORT) {
		size = dns_answer(payload, size, reply);
		if (size)
			packet_reply_udp(packet, reply, size);
		return;
	}

	const struct flow *flow = find_ends(&packet->ends) ?: ask_host(packet);
	if (flow)
		send(flow->local.fd, payload, size, 0);
	else
		packet_reply_error(packet, PACKET_REFUSED);
}

/* Under an engine, another container may be listening on any of our own addresses. */
static bool stays_inside(const struct packet *packet)
{
	const uint32_t protocol = packet->ends.protocol;
	bool is_local = packet_is_for_loopback(packet) || mirror_holds(&packet->ends.destination);

	return packet_is_for_many(packet) ||
	       (is_local &&
		!(mirror_is_on() && (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP)));
}

static void on_packet(uint32_t ticket, const uint8_t *bytes, size_t size)
{
	struct packet packet;
	bool whole = packet_parse(bytes, size, &packet);

	if (!whole || stays_inside(&packet)) {
		capture_release(ticket, whole);
		return;
	}
	if (packet.ends.protocol == IPPROTO_TCP) {
		take_syn(&packet, ticket);
		return;
	}

	size_t headers = packet.header_size + PACKET_UDP_HEADER;
	capture_release(ticket, false);
	if (packet.ends.protocol == IPPROTO_UDP)
		take_datagram(&packet, bytes + headers, size - headers);
	else if (packet_is_ping(&packet))
		packet_reply_error(&packet, PACKET_PROHIBITED);
}

static void on_connection(int fd)
{
	struct sockaddr_in6 from = { 0 }, to = { 0 };

	getpeername(fd, (struct sockaddr *)&from, &(socklen_t){ sizeof from });
	getsockname(fd, (struct sockaddr *)&to, &(socklen_t){ sizeof to });

	struct flow *flow = find_ends(&(struct packet_ends){
		from.sin6_addr, to.sin6_addr, from.sin6_port, to.sin6_port, IPPROTO_TCP });
	if (!flow || flow->holds_syn) {
		link_socket_discard(&fd);
		return;
	}
	stop_finding(flow);
	link_socket_attach(&flow->end, fd);
}

static void on_handshake_overdue(struct timer *timer)
{
	struct flow *flow = container_of(timer, struct flow, handshake);

	while (capture_accept())
		;
	if (flow->findable)
		give_up(flow);
}

static void on_opened(struct flow *flow)
{
	link_socket_open(host, &flow->end, flow->id);
	if (flow->holds_syn)
		loop_after(&flow->handshake, HANDSHAKE_PATIENCE_MS, on_handshake_overdue);
	release_syn(flow, true);
}

static void on_reset(struct flow *flow, uint32_t reason)
{
	if (flow->end.datagrams)
		on_datagram(&flow->local, 0);
	/* A UDP socket takes notice of no other error than a refusal. */
	if (flow->holds_syn && reason == WIRE_RESET_UNREACHABLE)
		packet_reply_error(&flow->first, PACKET_UNREACHABLE);
	else if (flow->holds_syn || (flow->end.datagrams && flow->id >= WIRE_FIRST_OUTBOUND))
		packet_reply_error(&flow->first, PACKET_REFUSED);
	link_socket_reset(&flow->end);
	destroy(flow);
}

void net_reset_flows(void)
{
	for (size_t i = 0; i < BUCKETS; i++)
		for (struct flow *flow = LIST_FIRST(&ids[i]), *next; flow; flow = next) {
			next = LIST_NEXT(flow, by_id);
			on_reset(flow, WIRE_RESET_REFUSED);
		}
}

/* Inbound */

static void connect_locally(struct flow *flow, const struct in6_addr *from,
			    const struct in6_addr *to, uint16_t port);

static void try_next_address(struct flow *flow)
{
	uint16_t port = flow->port;

	loop_close(&flow->local);
	flow->port = 0;
	if (port)
		connect_locally(flow, NULL, &in6addr_loopback, port);
	else
		give_up(flow);
}

static void on_connected(struct watch *watch, uint32_t events)
{
	struct flow *flow = container_of(watch, struct flow, local);

	if (events & EPOLLERR) {
		try_next_address(flow);
		return;
	}
	loop_unwatch(watch);
	link_send(host, WIRE_FLOW_OPENED, flow->id, NULL, 0);
	link_socket_open(host, &flow->end, flow->id);
	link_socket_attach(&flow->end, watch->fd);
}

/* So that a server sees its client's true address. */
static int pose_as(int fd, const struct in6_addr *from)
{
	const struct sockaddr_in6 name = { AF_INET6, .sin6_addr = *from };

	if (setsockopt(fd, SOL_IPV6, IPV6_TRANSPARENT, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_MARK, &(int){ CAPTURE_MARK }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int)) < 0)
		return -1;
	return ports_bind_unseen(fd, &name, sizeof name);
}

static void connect_locally(struct flow *flow, const struct in6_addr *from,
			    const struct in6_addr *to, uint16_t port)
{
	const struct sockaddr_in6 name = { AF_INET6, htons(port), .sin6_addr = *to };
	int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || setsockopt(fd, SOL_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)) < 0 ||
	    (from && pose_as(fd, from) < 0) ||
	    (connect(fd, (const struct sockaddr *)&name, sizeof name) < 0 &&
	     errno != EINPROGRESS) ||
	    loop_watch(&flow->local, fd, EPOLLOUT, on_connected) < 0) {
		close_fd(&fd);
		give_up(flow);
	}
}

/* It is handled as if the server had written first. */
static void take_inbound_datagrams(struct flow *flow, const struct wire_inbound *inbound)
{
	const struct packet reply = { { inbound->to, inbound->from, htons(inbound->port),
					htons(inbound->from_port), IPPROTO_UDP } };

	if (claim_ends(flow, &reply) < 0) {
		give_up(flow);
		return;
	}
	link_send(host, WIRE_FLOW_OPENED, flow->id, NULL, 0);
	link_socket_open(host, &flow->end, flow->id);
}

static void on_inbound(struct flow *flow, const struct wire_inbound *inbound)
{
	const struct in6_addr localhost = { .s6_addr = { [10] = 255, 255, 127, 0, 0, 1 } };

	if (inbound->protocol == IPPROTO_UDP) {
		take_inbound_datagrams(flow, inbound);
	} else if (!IN6_IS_ADDR_UNSPECIFIED(&inbound->to)) {
		connect_locally(flow, &inbound->from, &inbound->to, inbound->port);
	} else {
		flow->port = inbound->port;
		connect_locally(flow, NULL, &localhost, inbound->port);
	}
}

void net_handle(struct link *link UNUSED, struct wire_header header, const void *body)
{
	struct flow *flow = find_id(header.id);
	union {
		struct wire_inbound inbound;
		uint32_t reason;
	} copy = { 0 };

	memcpy(&copy, body, header.length);
	if (header.type == WIRE_FLOW_IN)
		on_inbound(add(header.id), &copy.inbound);
	else if (flow && header.type == WIRE_FLOW_OPENED)
		on_opened(flow);
	else if (flow)
		on_reset(flow, copy.reason);
}

int net_start(struct link *link)
{
	static const struct capture_ops ops = { on_packet, on_connection };

	host = link;
	return capture_start(&ops);
}
