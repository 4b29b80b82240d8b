/*
 * JSON messages, one to a line, with descriptors beside them, over a Unix socket between programs
 * of one user. Each has an "op". One with an "id" is answered by a "reply" with that id, and an
 * "error" if it failed. What a guest chose, such as a path, is only ever a string in one.
 */
#pragma once

#include <poll.h>

#include "common/json.h"

/* Of the messages between the daemon, the shim and their clients. */
#define CHANNEL_VERSION 1
#define CHANNEL_MAX_MESSAGE (16 * MIB)
#define CHANNEL_MAX_FDS 250

struct channel {
	int fd;
	struct buf in, out;
	struct buf fds_in, fds_out; /* int[] */
	size_t scanned;             /* bytes of `in` known to hold no newline */
};

struct message {
	json_object *body;
	const char *op;
	int fds[CHANNEL_MAX_FDS]; /* use take_fd to keep one */
	size_t fd_count;
};

void message_free(struct message *message);
#define automessage CLEANUP(message_free)

json_object *message_new(const char *op);
/* Answers the request with this id. `err` is NULL for success. */
json_object *message_reply(int64_t id, const struct error *err);
/* The "error" in a message as a negative errno, or 0. */
int message_error(json_object *body, struct error *err);

void channel_close(struct channel *channel);

/* These never block. channel_queue takes over the body and the descriptors. */
void channel_queue(struct channel *channel, json_object *body, const int *fds, size_t count);
/* 0 when all is written, else a negative errno, -EAGAIN included. */
int channel_flush(struct channel *channel);
/* Positive if it read something, 0 at the end, else a negative errno, -EAGAIN included. */
int channel_fill(struct channel *channel);
/* 1 for a message, 0 if none is whole yet, -EPROTO. */
int channel_next(struct channel *channel, struct message *message);

/* These wait. */
int channel_send(struct channel *channel, json_object *body, struct error *err);
int channel_drain(struct channel *channel, struct error *err);
int channel_wait(struct channel *channel, struct error *err);
int channel_receive(struct channel *channel, struct message *message, struct error *err);
/* poll() with no time limit. */
int channel_poll(struct pollfd *fds, size_t count);
/* If a program sets this, it is called ten times a second during channel_poll, and after it. */
extern void (*channel_on_slow)(bool waiting);

/* For a socket in a folder whose path may be too long for an address. They return -errno. */
int channel_connect(const char *folder, const char *name);
int channel_listen(const char *folder, const char *name);

/*
 * Connects to a shim, sends the request, which it takes over, and waits for the first message back.
 * -ESRCH if the shim is gone. The caller closes the channel.
 */
int channel_call(const char *folder, json_object *request, struct channel *channel,
		 struct message *answer, struct error *err);

/* Who made a connection, for the record: {"uid", "pid", "program", "login_uid"}. */
json_object *channel_peer(int fd);
