/*
 * A network flow on the link, whose local end is a connected socket. Unlike link_fd it tells an end
 * from a failure, so that a transfer that was cut short never looks whole. It trusts neither the
 * link's peer nor the socket's, and reads nothing of their data but each datagram's length.
 */
#pragma once

#include "common/link.h"

/* A few flows at a time get a window for speed, and the rest one that keeps their sum small. */
#define LINK_SOCKET_WIDE_FLOWS 32
#define LINK_SOCKET_WIDE_WINDOW (512 * KIB)
#define LINK_SOCKET_WINDOW (16 * KIB)

struct link_socket {
	/* Set before opening. `done` must call link_socket_close, or link_socket_reset. */
	void (*done)(struct link_socket *end, bool failed);
	bool datagrams;

	uint64_t bytes_read, bytes_written; /* on the socket */
	uint64_t active_at; /* of datagrams: loop_now() when one last passed, or at opening */

	/* The rest is private, and starts as zero. */
	struct link_stream stream;
	struct watch watch;
	struct timer failure;
	struct buf arriving, leaving; /* part of a datagram, in each direction */
	bool wide;

	/* The gate's own. */
	unsigned gated;
	TAILQ_ENTRY(link_socket) gate_entry[2];
};

/* Sees all that passes on any socket of this process, in the directions of its stream. */
struct link_socket_gate {
	unsigned wide_flows; /* instead of LINK_SOCKET_WIDE_FLOWS */
	/* How much of `size` may pass now. After zero, it must wake the stream. */
	size_t (*allow)(struct link_socket *end, unsigned direction, size_t size);
	void (*spend)(const struct link_socket *end, unsigned direction, size_t size);
	void (*forget)(struct link_socket *end);
};

void link_socket_set_gate(const struct link_socket_gate *new_gate);

/* Until a socket is attached, what arrives waits. */
void link_socket_open(struct link *link, struct link_socket *end, uint32_t id);
/* Takes over a socket that does not block. */
void link_socket_attach(struct link_socket *end, int fd);
/* Whether more may still come from the link's peer for the socket. */
bool link_socket_expects_data(const struct link_socket *end);

/* Neither of these calls `done`, and both are harmless on an end that is not open. */
void link_socket_close(struct link_socket *end);
/* Also discards what the socket has not sent, and resets its connection. */
void link_socket_reset(struct link_socket *end);
/* The same for a socket that was never attached. */
void link_socket_discard(int *fd);
