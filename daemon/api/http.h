/* The API's transport: libmicrohttpd on the daemon's loop. Only our own user can connect. */
#pragma once

#include "daemon/api/request.h"

#define HTTP_MAX_BODY (8 * MIB)
#define HTTP_MAX_UPLOAD GIB

int http_serve(int listener, struct error *err);

/* For request.c. */
void http_send_json(struct exchange *exchange, unsigned status, json_object *body);
void http_send_file(struct exchange *exchange, const struct request_file *file);
/* Takes over both descriptors. */
void http_send_stream(struct exchange *exchange, const char *type, int source, int client);

/* For outflow.c. */
struct MHD_Connection;
void http_resume(struct MHD_Connection *connection);
