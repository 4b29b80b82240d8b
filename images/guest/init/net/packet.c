#include "images/guest/init/net/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include "images/guest/init/net/capture.h"

/* The size of a UDP or ICMP header, and of what an ICMP error quotes of any other. */
#define TRANSPORT_START 8
#define HOP_LIMIT 64

static struct in6_addr map_v4(struct in_addr address)
{
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address.s_addr } };
}

bool packet_parse(const uint8_t *bytes, size_t size, struct packet *out)
{
	union {
		struct ip v4;
		struct ip6_hdr v6;
	} header = { 0 };
	size_t total;

	memcpy(&header, bytes, MIN(size, sizeof header));
	if (header.v4.ip_v == IPVERSION) {
		*out = (struct packet){ { map_v4(header.v4.ip_src), map_v4(header.v4.ip_dst),
					  .protocol = header.v4.ip_p },
					.header_size = header.v4.ip_hl * 4 };
		total = ntohs(header.v4.ip_len);
	} else {
		*out = (struct packet){ { header.v6.ip6_src, header.v6.ip6_dst,
					  .protocol = header.v6.ip6_nxt },
					.header_size = sizeof header.v6 };
		total = sizeof header.v6 + ntohs(header.v6.ip6_plen);
	}
	if (size != total || size < (size_t)out->header_size + TRANSPORT_START)
		return false;
	memcpy(out->start, bytes, out->header_size + TRANSPORT_START);
	memcpy(&out->ends.source_port, bytes + out->header_size, sizeof(uint16_t));
	memcpy(&out->ends.destination_port, bytes + out->header_size + 2, sizeof(uint16_t));
	return true;
}

bool packet_is_ping(const struct packet *packet)
{
	uint8_t type = packet->start[packet->header_size];

	return (packet->ends.protocol == IPPROTO_ICMP && type == ICMP_ECHO) ||
	       (packet->ends.protocol == IPPROTO_ICMPV6 && type == ICMP6_ECHO_REQUEST);
}

bool packet_is_for_loopback(const struct packet *packet)
{
	const struct in6_addr *to = &packet->ends.destination;

	return address_is_v4(to) ? *address_bytes(to) == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(to);
}

bool packet_is_for_many(const struct packet *packet)
{
	const struct in6_addr *to = &packet->ends.destination;
	uint32_t v4 = ntohl(to->s6_addr32[3]);

	return address_is_v4(to) ? IN_MULTICAST(v4) || v4 == INADDR_BROADCAST
				 : IN6_IS_ADDR_MULTICAST(to);
}

/* Only the last piece that is added may have an odd size. */
static uint64_t add_words(uint64_t sum, const void *data, size_t size)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i + 1 < size; i += 2) {
		uint16_t word;

		memcpy(&word, bytes + i, sizeof word);
		sum += ntohs(word);
	}
	return size % 2 ? sum + (bytes[size - 1] << 8) : sum;
}

static uint16_t checksum(const struct packet_ends *ends, uint8_t protocol, const void *header,
			 const void *payload, size_t size)
{
	uint64_t sum = add_words(add_words(0, header, TRANSPORT_START), payload, size);

	if (protocol != IPPROTO_ICMP) {
		sum = add_words(sum, address_bytes(&ends->source), address_size(&ends->source));
		sum = add_words(sum, address_bytes(&ends->destination),
				address_size(&ends->source));
		sum += protocol + TRANSPORT_START + size;
	}
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	/* To UDP, zero would mean that there is none. */
	return htons(~sum & 0xffff) ?: 0xffff;
}

static void reply(const struct packet_ends *ends, uint8_t protocol, void *header,
		  const void *payload, size_t size)
{
	static int sockets[2] = { -1, -1 };
	const bool v4 = address_is_v4(&ends->source);
	/* The kernel fills in the length and the checksum of an IPv4 header. */
	struct ip ip4 = { .ip_v = IPVERSION,
			  .ip_hl = sizeof ip4 / 4,
			  .ip_ttl = HOP_LIMIT,
			  .ip_p = protocol,
			  .ip_src = { ends->destination.s6_addr32[3] },
			  .ip_dst = { ends->source.s6_addr32[3] } };
	struct ip6_hdr ip6 = { .ip6_flow = htonl(6U << 28),
			       .ip6_plen = htons(TRANSPORT_START + size),
			       .ip6_nxt = protocol,
			       .ip6_hlim = HOP_LIMIT,
			       .ip6_src = ends->destination,
			       .ip6_dst = ends->source };
	struct sockaddr_in to4 = { AF_INET, .sin_addr = ip4.ip_dst };
	struct sockaddr_in6 to6 = { AF_INET6, .sin6_addr = ip6.ip6_dst };
	struct iovec parts[] = { { &ip6, sizeof ip6 },
				 { header, TRANSPORT_START },
				 { (void *)payload, size } };
	struct msghdr message = { &to6, sizeof to6, parts, ARRAY_LEN(parts) };

	if (v4) {
		parts[0] = (struct iovec){ &ip4, sizeof ip4 };
		message.msg_name = &to4;
		message.msg_namelen = sizeof to4;
	}
	if (sockets[v4] < 0) {
		sockets[v4] = socket(v4 ? AF_INET : AF_INET6, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
		setsockopt(sockets[v4], SOL_SOCKET, SO_MARK, &(int){ CAPTURE_MARK }, sizeof(int));
	}
	sendmsg(sockets[v4], &message, MSG_DONTWAIT);
}

void packet_reply_udp(const struct packet *packet, const void *payload, size_t size)
{
	struct udphdr header = { .source = packet->ends.destination_port,
				 .dest = packet->ends.source_port,
				 .len = htons(sizeof header + size) };

	header.check = checksum(&packet->ends, IPPROTO_UDP, &header, payload, size);
	reply(&packet->ends, IPPROTO_UDP, &header, payload, size);
}

void packet_reply_error(const struct packet *packet, enum packet_error error)
{
	static const uint8_t codes[][2] = {
		[PACKET_REFUSED] = { ICMP6_DST_UNREACH_NOPORT, ICMP_PORT_UNREACH },
		[PACKET_UNREACHABLE] = { ICMP6_DST_UNREACH_ADDR, ICMP_HOST_UNREACH },
		[PACKET_PROHIBITED] = { ICMP6_DST_UNREACH_ADMIN, ICMP_PKT_FILTERED },
	};
	const bool v4 = address_is_v4(&packet->ends.source);
	const uint8_t protocol = v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
	const size_t size = packet->header_size + TRANSPORT_START;
	struct icmphdr header = { v4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH, codes[error][v4] };

	header.checksum = checksum(&packet->ends, protocol, &header, packet->start, size);
	reply(&packet->ends, protocol, &header, packet->start, size);
}
