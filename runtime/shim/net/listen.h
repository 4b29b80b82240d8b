/*
 * Listens in the engine's network namespace wherever the guest says that it listens, and turns what
 * arrives into inbound flows. The guest can bind there no more than a container could.
 */
#pragma once

#include "common/wire_net.h"

#define LISTEN_MAX_PORTS 1024

/* WIRE_LISTEN and WIRE_UNLISTEN. Both take any bytes. */
void listen_note_opened(uint32_t id, const struct wire_listener *wish);
void listen_note_closed(uint32_t id);
/* Closes them all, for the sandbox's end. */
void listen_stop(void);
