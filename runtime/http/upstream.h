/*
 * A flow's connection to its server, on which libcurl reissues each request. The socket comes from
 * the shim. The server is trusted with a secret only once its certificate has been verified.
 */
#pragma once

#include <curl/curl.h>

#include "common/loop.h"
#include "runtime/http/reply.h"

enum upstream_state {
	UPSTREAM_IDLE,
	UPSTREAM_BUSY,
	UPSTREAM_DONE,
	UPSTREAM_FAILED, /* `error` says why */
	UPSTREAM_STALE,  /* the server closed a kept connection as we came to use it */
};

struct upstream {
	/* Set by the owner, who may free everything in `changed`. */
	void (*changed)(struct upstream *upstream);
	struct request *request;
	struct reply *reply;
	uint64_t patience_ms; /* for a TLS handshake */

	int fd;      /* -1 if it needs one */
	bool handed; /* libcurl has it */
	bool reused;
	CURLM *multi; /* its own, so that no connection passes between flows */
	CURL *easy;
	struct curl_slist *headers, *route;
	struct watch watch;
	struct timer timer;
	uint32_t wanted; /* the events that libcurl waits for */
	bool held;       /* libcurl waits for the guest to read more of the reply */
	bool starved;    /* libcurl waits for more of the request's body */
	bool server_done;
	bool unverified; /* it failed for the server's certificate */

	enum upstream_state state;
	struct error error;
	char detail[CURL_ERROR_SIZE];
};

int upstream_init(struct error *err);

/* Needs a socket. Puts these secrets in, unless the request came over plain HTTP. */
void upstream_start(struct upstream *upstream, uint64_t secrets);
/* For a busy one: goes on with whichever direction was waiting for the guest and now need not. */
bool upstream_resume(struct upstream *upstream);
/* Call it after anything else, to wait for the server. */
void upstream_watch(struct upstream *upstream);
/* Ends the exchange, and keeps the connection if it can be used again. */
void upstream_stop(struct upstream *upstream);
void upstream_close(struct upstream *upstream);
