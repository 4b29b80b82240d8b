/*
 * The shim's side of the HTTP broker, which serves the flows to hosts that have a secret or an
 * HTTP rule. Each request is decided and recorded here, and the broker is trusted with nothing
 * but the secrets and the connections that it is given.
 */
#pragma once

#include "common/error.h"
#include "runtime/http/protocol.h"

/* For a TLS handshake, a request's head, and the wait between requests. */
#define HTTP_PATIENCE_MS 60000

struct http_flow;

/*
 * Takes over `fd`, one end of a stream socket pair that carries a guest's TCP flow, even if it
 * fails. The caller has had `name` and `port` allowed and recorded, and dials nothing. It learns
 * of the flow's end from its own end of the pair, and then calls http_end_flow.
 */
struct http_flow *http_take_flow(int fd, const char *name, uint16_t port, struct error *err);
/* Shuts down the flow's connection to its server, and frees it. Harmless with NULL. */
void http_end_flow(struct http_flow *flow);
/* After the grants have changed: whether its last request would be answered as it was. */
bool http_is_covered(const struct http_flow *flow);

/* For http_broker.c. Returns false if the message is one that the broker may not send. */
bool http_note_message(const struct http_message *message);
/* The broker has gone, and each flow goes with it. */
void http_note_broker_lost(void);
