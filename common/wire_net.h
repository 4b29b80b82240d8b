/*
 * Network flows on the link. One side asks for a flow, under a stream id from its own range. The
 * other answers WIRE_FLOW_OPENED, at which both open that stream, or WIRE_FLOW_RESET. Either may
 * reset an open flow. A UDP flow's stream holds datagrams, each after its length as a uint16_t.
 */
#pragma once

#include "common/base.h"

/* Ids wrap within their range, and skip those in use. */
#define WIRE_FLOW_IDS (UINT32_C(1) << 30)
#define WIRE_FIRST_INBOUND (2 * WIRE_FLOW_IDS)
#define WIRE_FIRST_OUTBOUND (3 * WIRE_FLOW_IDS)

/* In both directions together, pending or open. */
#define WIRE_MAX_FLOWS 2048
#define WIRE_MAX_CERTIFICATE 16384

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
