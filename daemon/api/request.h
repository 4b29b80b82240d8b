/*
 * One request to the API. It is answered exactly once, at any time, and is gone after that. The
 * answer is an HTTP reply or, if the client upgraded to a session, a "reply" message.
 */
#pragma once

#include <sys/queue.h>

#include "common/helper.h"
#include "daemon/worker.h"

#define REQUEST_JSON_LINES "application/x-ndjson"

struct answer;
/* Gets the answer, and may take what that holds; or an error. */
typedef void request_answered(void *owner, struct answer *answer, const struct error *err);

struct request {
	char *target;       /* the part of the path that the route leaves open, or NULL */
	char *item;         /* a second such part, or NULL */
	json_object *query; /* of strings, or lists of them where the route says so */
	json_object *body;  /* NULL if there is none */
	bool session;
	int fd;     /* the connection */
	int upload; /* a file with the body, for a route that takes any bytes; or -1 */

	/* For whoever holds the request. */
	LIST_ENTRY(request) entry;
	void *context;
	void (*retry)(struct request *request);

	/* Private. */
	struct exchange *exchange;
	struct hangup *hangup;
	json_object *peer;
	request_answered *answered;
	void *owner;
};

/* Who asks, for the record. */
json_object *request_peer(const struct request *request);

/* Takes over the body; NULL is an empty object. */
void request_reply(struct request *request, unsigned status, json_object *body);
void request_fail(struct request *request, const struct error *err);

struct request_file {
	int fd; /* taken over */
	uint64_t offset, size;
	const char *type;
	const char *header, *value; /* optional */
	unsigned status;            /* 0 for 200 */
};

/* Not for a session. */
void request_reply_file(struct request *request, const struct request_file *file);
/*
 * Answers with a body of any length. Gives a socket to write it to, which hangs up if the client
 * does. The client sees the reply break off unless request_finish_stream comes before the close.
 */
int request_reply_stream(struct request *request, const char *type);
/* From any thread. */
void request_finish_stream(int stream);
/* Ends a session's request with no answer, and gives the connection to the caller. */
int request_take_connection(struct request *request);

/* Calls back if the client goes away before the answer. The request must still be answered. */
void request_on_hangup(struct request *request, void (*hung_up)(struct request *request));

/* A flag in the query: present, and neither "0" nor "false". */
bool request_flag(const struct request *request, const char *name);

/* What work on a worker gives: a JSON body, or if `file.fd` is set, a file. */
struct answer {
	json_object *json;
	struct request_file file;
};

/* Runs `produce` on a worker, and answers with what it gives. Takes over `context`, and frees it.
 */
void request_answer_later(struct request *request, void *context,
			  int (*produce)(const struct request *request, struct answer *answer,
					 struct error *err));
/*
 * For a handler that needs another: a request on behalf of a connection, for the caller to fill in
 * and give to request_handle. `answered` may be called before that returns.
 */
struct request *request_inner(int connection, request_answered *answered, void *owner);
void request_handle(struct request *inner, void (*handle)(struct request *request));
/* One that goes on even if the client of `outer` has gone. Give it to its handler directly. */
struct request *request_on_behalf(const struct request *outer, request_answered *answered,
				  void *owner);
/* An inner one for a session, on a connection that it takes over, and that carries the answer. */
struct request *request_inner_session(const struct request *outer, int connection);
/* For the transport. */
struct request *request_new(struct exchange *exchange);

/* Sets the client of a job that this request waits for. */
struct helper request_helper(const struct request *request, const char *program, const char *verb,
			     json_object *body);
