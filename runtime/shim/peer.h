/* The shim's connections to the daemon and to clients. All of them are its own user's programs. */
#pragma once

#include <sys/queue.h>

#include "common/channel.h"
#include "common/loop.h"

struct peer {
	struct channel channel;
	struct watch watch;
	uint64_t serial;         /* names it to those who may outlive it */
	struct process *process; /* the one that it is the client of */
	LIST_ENTRY(peer) entry;
};

/* These take over the descriptor. */
int peer_listen(int fd, struct error *err);
struct peer *peer_add(int fd);
void peer_stop_listening(void);

/* Takes over the message and the descriptors. */
void peer_send(struct peer *peer, json_object *message, const int *fds, size_t count);
/* The same, unless that peer has gone. */
void peer_send_to(uint64_t serial, json_object *message);
/* Tells each attached client something that its user should see now. `hint` may be NULL. */
void peer_notify(const char *text, const char *hint);
/* Whether anything is still to be written. */
bool peer_any_busy(void);
/* Whether any is the client of a process. */
bool peer_any_attached(void);

void peer_make_daemon(struct peer *peer);
bool peer_has_daemon(void);
/* Whether the daemon made this connection too. */
bool peer_is_from_daemon(const struct peer *peer);
/* Takes over the message, and drops it if the daemon is away. */
void peer_tell_daemon(json_object *message);
