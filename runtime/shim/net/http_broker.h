/* The sandbox's one sandbox-http process: starts it, watches it, and does not trust it. */
#pragma once

#include "runtime/http/protocol.h"
#include "runtime/shim/grants.h"

/* Unless one runs. Messages may be sent at once. */
int http_broker_start(struct error *err);
/* The same, and calls grants_started once the guest has been sent its CA, or it has failed. */
void http_broker_start_for(const struct grant *grant);
/* Takes over `fd`, which may be -1. With no broker, the message is dropped. */
void http_broker_send(const struct http_message *message, int fd);
/* For the sandbox's end. */
void http_broker_stop(void);
