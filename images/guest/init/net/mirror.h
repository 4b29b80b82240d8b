/*
 * Under an engine, the guest's network mirrors the engine's network namespace: it has the same
 * addresses, and whatever no socket of its own would receive, on loopback too, goes to the host.
 */
#pragma once

#include <netinet/in.h>

#include "common/link.h"

/* Before any process of the workload's is forked. Returns -1 and sets errno. */
int mirror_start(struct link *link);
bool mirror_is_on(void);
/* WIRE_ADDRESSES. */
void mirror_handle(struct link *link, struct wire_header header, const void *body);
bool mirror_holds(const struct in6_addr *address);
