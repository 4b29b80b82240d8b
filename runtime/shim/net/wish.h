/* Reads a guest's request for a flow, which is all that the shim reads of its network traffic. */
#pragma once

#include "common/wire_net.h"
#include "policy/decide.h"

/*
 * Fills `access`, whose host is then `host`, in normal form. If the request is malformed it returns
 * false, and `access` holds nothing of it.
 */
bool wish_decode(const struct wire_flow *request, char host[HOSTNAME_SIZE], struct access *access);
