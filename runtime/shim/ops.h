/* What the daemon and clients may ask of a shim. */
#pragma once

#include "runtime/shim/peer.h"

void ops_handle(struct peer *peer, struct message *message);
/* Ends a sandbox whose client went with the daemon, and so will never come. */
void ops_note_daemon_lost(void);
