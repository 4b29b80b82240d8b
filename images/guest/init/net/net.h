/* The guest's network: turns each flow to another host into a request to the host, and back. */
#pragma once

#include "common/link.h"

/* Needs nothing from the host. Returns -1 and sets errno. */
int net_start(struct link *link);
/* WIRE_FLOW_IN, WIRE_FLOW_OPENED and WIRE_FLOW_RESET. */
void net_handle(struct link *link, struct wire_header header, const void *body);
/* After a restore, the other end of every flow is gone. */
void net_reset_flows(void);
