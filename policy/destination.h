/* Where an allow grant or a secret leads: a host pattern with ports, or with an HTTP rule. */
#pragma once

#include "policy/hostname.h"

#define DESTINATION_MAX_PORT_RANGES 16
#define DESTINATION_MAX_METHODS 16
#define DESTINATION_MAX_METHOD 24 /* letters */

struct port_range {
	uint16_t first, last;
};

struct destination {
	struct host_pattern host;
	int protocol;                                         /* IPPROTO_TCP or IPPROTO_UDP */
	struct port_range ports[DESTINATION_MAX_PORT_RANGES]; /* ascending, and apart */
	size_t port_count;

	/* An HTTP rule has a path, and one port. */
	char *path;
	char *methods; /* sorted, such as "GET,POST"; NULL for any */
	bool tls;
};

void destination_free(struct destination *destination);
#define autodestination CLEANUP(destination_free)
struct destination destination_copy(const struct destination *destination);

/* HOST[:PORTS][/tcp|/udp], or [METHODS ]URL. With no ports, port_count is left zero. */
int destination_parse(const char *text, struct destination *out, struct error *err);
/* The one spelling, which destination_parse reads back. */
NEVER_NULL char *destination_format(const struct destination *destination);
/* A number from 1 to 65535. */
int destination_parse_port(const char *text, uint16_t *port, struct error *err);

bool destination_has_port(const struct destination *destination, int protocol, uint16_t port);
bool destination_has_method(const struct destination *destination, const char *method);
