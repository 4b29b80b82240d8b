/*
 * One request from the guest, parsed into its parts. Nothing of its framing is passed on: the
 * request is written afresh from these parts, so a server cannot read it another way.
 */
#pragma once

#include <llhttp.h>

#include "runtime/http/guest.h"
#include "runtime/http/headers.h"

#define REQUEST_MISNAMED 421

struct request {
	llhttp_t parser;
	const struct guest *guest;
	uint16_t port;
	struct buf target, name, value; /* as they arrive */
	size_t overhead;                /* bytes parsed since the last of the body */
	bool begun, has_head, complete;

	/* Once it has a head */
	const char *method;
	char *path, *query; /* normalised; and empty, or from its '?' on */
	bool odd_path;      /* it has no normal form, so it is kept as it came */
	struct headers headers;
	bool has_body, websocket, keep_alive, old_version, expects_continue;
	int64_t length;  /* of the body; -1 if it is chunked */
	struct buf body; /* what has arrived and not yet left */

	/* If it is refused */
	unsigned status;
	struct error error;
};

void request_init(struct request *request, const struct guest *guest, uint16_t port);
void request_free(struct request *request);

/* Takes bytes from the front, and none beyond the request's end. Returns -1 if it is refused. */
int request_parse(struct request *request, struct buf *in);
/* Whether the guest's header goes to the server. */
bool request_forwards(const struct request *request, const char *name);
