/*
 * A sandbox's network flows. Each is decided, then recorded, and only then resolved and dialled or
 * passed to the guest. Nothing in a guest's request is trusted, and its data is only carried.
 */
#pragma once

#include "common/wire_net.h"
#include "policy/grant.h"

/* Of WIRE_MAX_FLOWS. At this limit, a new UDP flow ends the one that has been idle longest. */
#define FLOW_MAX_UDP 256
#define FLOW_UDP_IDLE_MS 60000
#define FLOW_DRAIN_PATIENCE_MS 5000

/* WIRE_FLOW_OUT, WIRE_FLOW_OPENED and WIRE_FLOW_RESET. */
void flow_note_request(uint32_t id, const struct wire_flow *request);
void flow_note_opened(uint32_t id);
void flow_note_reset(uint32_t id);

/* How many are open, or on their way to it. */
size_t flow_total(void);

/* Takes over a connection to the port that the grant publishes. */
void flow_accept(int fd, const struct grant *grant, const struct address *from);
/* The same for one in the engine's network. For UDP, `fd` carries one sender's datagrams. */
void flow_accept_for_engine(int fd, const struct wire_inbound *ends);

/*
 * After the grants have changed: ends each flow that they no longer cover, or that now belongs with
 * the HTTP broker. `why` goes into its record.
 */
void flow_review(const char *why);
/* Resets the far end of each, and says nothing to the guest, which is gone. */
void flow_end_all(const char *why);
/* The workload has ended. Calls `done`, perhaps at once, when what it last sent has been passed on.
 */
void flow_drain(void (*done)(void));
