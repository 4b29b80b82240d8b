/*
 * Accepts the API's connections, and holds each until it has begun a request. libmicrohttpd would
 * drop one that is not HTTP, or stalls so early, without a word, and would leave one too many
 * unanswered. Those that wait here cannot keep others out.
 */
#pragma once

#include "common/error.h"

#define DOOR_STALL_SECONDS 30

/* `admit` takes the connection over, unless it fails. */
int door_open(int listener, int (*admit)(int fd, struct error *err), struct error *err);
void door_stop_accepting(void);

/* Says that a request stalled, or else that it ended early. The caller closes the connection. */
void door_refuse_unfinished(int fd, bool stalled);
