/*
 * The network namespace that an engine made for the container. The shim stays outside it, and steps
 * in only to make sockets and to read its addresses, which the guest mirrors.
 */
#pragma once

#include "common/error.h"
#include "policy/address.h"

/* Takes over a descriptor for the namespace. The host's own is refused. */
int engine_open(int namespace, struct error *err);
bool engine_is_open(void);
/* As socket(2), in that namespace. The socket does not block. */
int engine_socket(int family, int type);
/* Whether an interface in there has this address. */
bool engine_holds(const struct address *address);
/* Tells the guest of the addresses, unless it knows them. Later changes follow by themselves. */
void engine_mirror(void);
