/* The addresses, routes and nftables rules behind capture.h. These return -1 and set errno. */
#pragma once

int rules_add_routes(void);
/* `netfilter` is a netlink socket of that family. The rules use queue 0. */
int rules_add_filters(int netfilter);
