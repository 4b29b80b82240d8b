/* The API's transport: libmicrohttpd on the daemon's loop. Only our own user can connect. */
#pragma once

#include "daemon/api/request.h"

#define HTTP_MAX_BODY (8 * MIB)

int http_serve(int listener, struct error *err);

/* For request.c. */
void http_send_json(struct exchange *exchange, unsigned status, json_object *body);
void http_send_file(struct exchange *exchange, const struct request_file *file);
