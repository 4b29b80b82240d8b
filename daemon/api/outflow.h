/* The body of a reply whose length is not known: what a socket gives, sent on unread. */
#pragma once

#include <microhttpd.h>

/*
 * Takes over both descriptors: the source, and one for the client's connection. A source that ends
 * with a reset breaks the reply off, so that the client cannot take it for whole.
 */
struct MHD_Response *outflow_new(struct MHD_Connection *connection, int source, int client);
