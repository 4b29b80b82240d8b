/* A request that sees itself through: it logs in, waits when told to, and tries again. */
#pragma once

#include "images/pull/login.h"

#define FETCH_TRIES 6      /* in a row, with nothing gained */
#define FETCH_MOST_WAIT 60 /* seconds, of Retry-After */

/* Succeeds only with a status of 200 or 206. `login` may be NULL. -ERANGE: start from the top. */
int fetch_run(CURL *curl, const struct web_request *request, struct login *login,
	      struct web_reply *reply, struct error *err);
