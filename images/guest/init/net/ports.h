/*
 * Tells the host which ports the workload listens on, so that it can listen on them in the engine's
 * network namespace. The kernel announces no such thing, so a seccomp filter shows us each bind()
 * and listen(), and inotify says when the socket is closed.
 */
#pragma once

#include <sys/socket.h>

#include "common/link.h"

/* Every later child inherits the filter. Returns -1 and sets errno. */
int ports_start(struct link *link);
/* bind(2) for init itself, which would otherwise wait for its own answer. */
int ports_bind_unseen(int fd, const void *address, socklen_t size);
/* After a restore, the host knows of none. */
void ports_announce_again(void);
