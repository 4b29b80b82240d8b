/* A stream of the link whose local end is a pipe, a socket or a terminal. */
#pragma once

#include "common/link.h"

struct link_fd {
	/* Optional, set before opening: sees each piece once it is written. */
	void (*written)(struct link_fd *end, const void *data, size_t size);
	/* Optional: the stream is over and the descriptor is closed. */
	void (*done)(struct link_fd *end);
	/* Optional: the stream goes on when its descriptor ends, as if it had none, and waits. */
	bool outlasts_fd;

	struct link_stream stream;
	struct watch watch;
	bool is_pipe, finishing;
	size_t bytes_left; /* while finishing */
};

/* Takes over the descriptor. With -1 there is nothing to send, and what arrives is dropped. */
void link_fd_open(struct link *link, struct link_fd *end, uint32_t id, unsigned directions, int fd);
/* Closes the descriptor, and takes over another or -1. */
void link_fd_replace(struct link_fd *end, int fd);
/* Sends what can be read now and then ends, even if some writer still holds the other end. */
void link_fd_finish(struct link_fd *end);
/* Does not call `done`. Harmless if the stream is not open. */
void link_fd_close(struct link_fd *end);

static inline bool link_fd_is_open(const struct link_fd *end)
{
	return end->stream.link != NULL;
}
