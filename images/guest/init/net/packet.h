/* Reads the IP packets that the workload sends, and makes up the replies to them. */
#pragma once

#include "images/guest/init/net/address.h"

/* Has no padding, so that it can be compared as bytes. Ports are in network order. */
struct packet_ends {
	struct in6_addr source, destination;
	uint16_t source_port, destination_port;
	uint32_t protocol;
};

/* What is kept of a packet in order to answer it. */
struct packet {
	struct packet_ends ends;
	uint8_t start[68]; /* what an ICMP error quotes: the IP header and eight bytes more */
	uint8_t header_size;
};

enum packet_error {
	PACKET_REFUSED,
	PACKET_UNREACHABLE,
	PACKET_PROHIBITED,
};

#define PACKET_UDP_HEADER 8

/* False if it is cut short. */
bool packet_parse(const uint8_t *bytes, size_t size, struct packet *out);
bool packet_is_ping(const struct packet *packet);
bool packet_is_for_loopback(const struct packet *packet);
/* Multicast or broadcast. */
bool packet_is_for_many(const struct packet *packet);

/* Both come from the packet's destination. */
void packet_reply_udp(const struct packet *packet, const void *payload, size_t size);
void packet_reply_error(const struct packet *packet, enum packet_error error);
