/*
 * Network flows on the link. One side asks for a flow, under a stream id from its own range. The
 * other answers WIRE_FLOW_OPENED, at which both open that stream, or WIRE_FLOW_RESET. Either may
 * reset an open flow. A UDP flow's stream holds datagrams, each after its length as a uint16_t.
 */
#pragma once

#include <netinet/in.h>

#include "common/base.h"

/* Ids wrap within their range, and skip those in use. */
#define WIRE_FLOW_IDS (UINT32_C(1) << 30)
#define WIRE_FIRST_INBOUND (2 * WIRE_FLOW_IDS)
#define WIRE_FIRST_OUTBOUND (3 * WIRE_FLOW_IDS)

/* In both directions together, pending or open. */
#define WIRE_MAX_FLOWS 2048
#define WIRE_MAX_CERTIFICATE 16384
#define WIRE_MAX_ADDRESSES 64

enum wire_destination {
	WIRE_TO_NAME = 1,
	WIRE_TO_IPV4,
	WIRE_TO_IPV6,
};

struct wire_flow {
	uint8_t protocol;    /* IPPROTO_TCP or IPPROTO_UDP */
	uint8_t destination; /* enum wire_destination */
	uint16_t port;
	char host[256]; /* a name and its NUL, or the bytes of an address */
};

/* What the program that asked for the flow is told. */
enum wire_reset {
	WIRE_RESET_REFUSED,
	WIRE_RESET_UNREACHABLE,
};

/* In what follows, an IPv4 address is in its IPv4-mapped form, and no structure has padding. */

/* With no addresses, it is for the guest's localhost, in whichever family answers. */
struct wire_inbound {
	struct in6_addr from, to;
	uint16_t from_port, port;
	uint32_t protocol;
};

struct wire_listener {
	struct in6_addr address;
	uint16_t port;
	uint16_t protocol;
	uint16_t only_v6, shared; /* IPV6_V6ONLY and SO_REUSEPORT */
};

struct wire_address {
	struct in6_addr address;
	char interface[16];
	uint8_t hardware[6];
	uint16_t prefix;
};
