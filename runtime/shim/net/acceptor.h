/* Accepts the connections to a listening socket, and pauses while descriptors are short. */
#pragma once

#include "common/loop.h"
#include "runtime/shim/net/lookup.h"

struct acceptor;

/* Takes over the descriptor, which does not block. */
typedef void acceptor_callback(struct acceptor *acceptor, int fd, const union socket_address *from);

/* Its owner embeds it. A zeroed one is stopped. */
struct acceptor {
	acceptor_callback *accepted;
	int fd;
	struct watch watch;
	struct timer pause;
};

/* Takes over the descriptor. */
void acceptor_start(struct acceptor *acceptor, int fd, acceptor_callback *accepted);
void acceptor_stop(struct acceptor *acceptor);
