/*
 * Resolves a destination, puts each of its addresses to the policy, and connects, directly or
 * through the node's proxy, without blocking the loop. It trusts its caller to have had the
 * destination allowed and recorded. It trusts neither the resolver's answers nor the proxy's.
 */
#pragma once

#include <netinet/in.h>

#include "policy/decide.h"

#define DIAL_PATIENCE_MS 30000

struct dial;

struct dial_result {
	int fd; /* connected, not blocking, and now the caller's; -1 on failure */
	char address[INET6_ADDRSTRLEN]; /* that was dialled; the proxy's if `proxied` */
	bool proxied;
	/* If the policy refused every address: why, for the record. `address` is one of them. */
	const char *denial;
	enum decision_reason reason; /* the same */
	struct error error;          /* on failure */
};

typedef void dial_done(void *context, const struct dial_result *result);

/*
 * `host` is a name in the policy's normal form, or an address without brackets. `protocol` is
 * IPPROTO_TCP or IPPROTO_UDP. `done` is called once, from the loop, and the dial is then gone.
 * Whoever holds a dial or its socket must end it when the grant behind it ends.
 */
NEVER_NULL struct dial *dial_start(const char *host, uint16_t port, int protocol, dial_done *done,
				   void *context);
/* The same for a flow as it was decided, which may be in the engine's network. */
NEVER_NULL struct dial *dial_start_for(const struct access *flow, dial_done *done, void *context);
/* `done` is not called after this. Harmless with NULL. */
void dial_cancel(struct dial *dial);

/* The policy's second step, with the live grants and this host's present addresses. */
struct decision dial_decide(const struct access *flow, const struct address *address);
/* After a grant has ended: gives up each attempt on an address that is now refused. */
void dial_review(void);
