/* What the daemon and clients may ask of a shim. */
#pragma once

#include "runtime/shim/peer.h"

void ops_handle(struct peer *peer, struct message *message);
