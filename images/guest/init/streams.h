/* A process's standard streams: pipes or a terminal on one side, the link on the other. */
#pragma once

#include "common/link_fd.h"

struct streams {
	/* Optional: the terminal has just sent this signal to this process group. */
	void (*interrupted)(struct streams *stdio, pid_t group, int number);
	void (*done)(struct streams *stdio);

	struct stream {
		struct link_fd end;
		struct streams *owner;
		int leftover; /* kept open past the stream's end, for background processes */
	} each[3];
	int terminal; /* the master, or -1 */
	bool finishing;
	struct timer grace;
};

/* Fills `child` with the process's ends. On failure the streams are open, and end at once. */
int streams_open(struct streams *stdio, struct link *link, uint32_t process,
		 const struct wire_settings *settings, int child[3]);
/*
 * Takes over a pipe, and drops what comes out of it. A server that an exec left behind should not
 * die of SIGPIPE when it next logs.
 */
void streams_discard(int fd);
void streams_resize(const struct streams *stdio, struct wire_size size);
/* The process has exited: `done` follows once its output is sent. */
void streams_finish(struct streams *stdio);
