/*
 * One request to the API. It is answered exactly once, at any time, and is gone after that. The
 * answer is an HTTP reply or, if the client upgraded to a session, a "reply" message.
 */
#pragma once

#include <sys/queue.h>

#include "common/helper.h"
#include "daemon/worker.h"

struct request {
	char *target;       /* the part of the path that the route leaves open, or NULL */
	json_object *query; /* of strings */
	json_object *body;  /* NULL if there is none */
	bool session;
	int fd; /* the connection */

	/* For whoever holds the request. */
	LIST_ENTRY(request) entry;
	void *context;
	void (*retry)(struct request *request);

	/* Private. */
	struct exchange *exchange;
	struct hangup *hangup;
};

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
/* Sets the client of a job that this request waits for. */
struct helper request_helper(const struct request *request, const char *program, const char *verb,
			     json_object *body);
