/*
 * Resolves names as the host's programs do. Each lookup is a short-lived child, so the loop never
 * waits, a lookup can be ended at any moment, and the shim itself reads no DNS reply.
 */
#pragma once

#include <netinet/in.h>
#include <sys/queue.h>

#include "common/loop.h"

/* More wait their turn. */
#define LOOKUP_MAX_RUNNING 16
#define LOOKUP_MAX_ADDRESSES 16

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct lookup_result {
	int error; /* an EAI_ code, or 0 */
	unsigned count;
	union socket_address addresses[LOOKUP_MAX_ADDRESSES]; /* the best first */
};

/* Its owner embeds it. A zeroed one is idle. */
struct lookup {
	void (*done)(struct lookup *lookup, const struct lookup_result *result);
	const char *name;
	pid_t pid;
	struct watch watch;
	TAILQ_ENTRY(lookup) entry;
};

/* `name` must last until `done` is called, from the loop. */
void lookup_start(struct lookup *lookup, const char *name,
		  void (*done)(struct lookup *lookup, const struct lookup_result *result));
void lookup_cancel(struct lookup *lookup);
