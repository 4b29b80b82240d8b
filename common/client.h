/*
 * A client of the daemon's API, which it trusts. It is not libcurl because a session passes
 * descriptors, and because loading libcurl would take longer than most commands do.
 */
#pragma once

#include "common/channel.h"

#define CLIENT_SESSION_PROTOCOL "sandboxd-session"
/* Holds {"result"} or {"error"}, in a reply whose body is a report for people. */
#define CLIENT_OUTCOME_HEADER "Sandboxd-Outcome"

/* Starts this user's daemon, or finds that one is already starting. */
int client_start_daemon(struct error *err);
/* Returns a connection to the daemon, or -ESRCH if none runs and `start` is false. */
int client_connect(bool start, struct error *err);

/* Sends a request, with a body unless it is NULL. `reply` may be NULL. */
int client_call(const char *method, const char *path, json_object *body, json_object **reply,
		struct error *err);
/*
 * Leaves the reply's body to be read from the channel: first what `in` holds, then up to its end.
 * `head`, unless it is NULL, gets the reply's headers.
 */
int client_stream(const char *method, const char *path, json_object *body, struct channel *channel,
		  char **head, struct error *err);
/*
 * For such a body that comes in chunks: adds the next to `out`. Returns 1 for a chunk, and 0 at the
 * end. A reply that breaks off is -EPIPE.
 */
int client_read_chunk(struct channel *channel, struct buf *out, struct error *err);
/* Sends any bytes, and reads a reply that is JSON. */
int client_upload(const char *method, const char *path, const struct buf *body, json_object **reply,
		  struct error *err);
/* Upgrades the connection to a session, whose messages carry the outcome. */
int client_session(const char *method, const char *path, json_object *body, struct channel *channel,
		   struct error *err);

/* The value of a header in `head`, or "". */
NEVER_NULL char *client_header(const char *head, const char *name);
/* Percent-encodes text for a path or a query. */
NEVER_NULL char *client_encode(const char *text);
