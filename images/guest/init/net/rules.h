/* The addresses, routes and nftables rules behind capture.h. These return -1 and set errno. */
#pragma once

#include "common/buf.h"
#include "common/wire_net.h"

int rules_add_routes(void);
/* `netfilter` is a netlink socket of that family. The rules use queue 0. */
int rules_add_filters(int netfilter);

/* The rest is for mirror.h. This takes back the addresses and routes of rules_add_routes. */
int rules_remove_routes(int routing);
/* Adds a message about the default route whose source this is. */
void rules_change_route(struct buf *out, uint16_t type, const struct in6_addr *source);
/* Replaces the filters with those for a guest that has these addresses. */
int rules_mirror(const struct wire_address *addresses, size_t count);
