/*
 * The guest's flows. Each serves one request at a time: reads its head, asks the shim, and
 * forwards it. Whatever goes wrong in a flow ends that flow alone.
 */
#pragma once

#include "runtime/http/protocol.h"

/* These take over the descriptor. */
void flow_open(struct http_line *shim, const struct http_message *message, int fd);
/* HTTP_ALLOW, HTTP_SOCKET or HTTP_REFUSE. The flow may have ended since it asked. */
void flow_answer(const struct http_message *message, int fd);
