/*
 * The client's side of a session with a process in a sandbox: it copies the standard streams,
 * passes on signals and the terminal's size, and learns how the process ended.
 */
#pragma once

#include <signal.h>

#include "common/channel.h"

/* What sandboxd exits with when the failure is not the task's own. */
#define EXIT_TIMEOUT 124
#define EXIT_OURS 125
#define EXIT_NOT_RUNNABLE 126
#define EXIT_NOT_FOUND 127

struct session {
	struct channel *channel;
	int streams[3]; /* from the shim's "attached" message */
	bool copy_stdin;
	int terminal; /* the descriptor whose size the process follows, or -1 */
	/*
	 * For a person's command: an interrupt ends a task that does not handle it, even as pid 1,
	 * and a second one ends any task. An engine expects signals to be passed on as they are.
	 */
	bool interactive;
	/* For a stand-in: every signal that is blocked on entry is passed on too. */
	bool passes_blocked;
	/* Output that goes to a terminal cannot command it. */
	bool disarm;
	/* Ctrl-P Ctrl-Q on our input, which is a terminal, leave the process running. */
	bool may_detach;
	/* The process is not ours: an interrupt, a hangup or a broken pipe only makes us leave. */
	bool visitor;
	char name[128]; /* the sandbox's, once attached */
	/* Optional: sees each message that is not the exit. */
	void (*notice)(json_object *message);
};

/* Waits for a message with this op. An error or an exit that comes first is a failure. */
int session_await(const struct session *session, const char *op, struct message *message,
		  struct error *err);
/* Waits for the "attached" message, and takes its descriptors. */
int session_attach(struct session *session, struct error *err);

/* The signals that session_run passes on. */
void session_signals(sigset_t *signals);
/* Returns once all output is copied, with the "exit" or "detached" message. */
int session_run(struct session *session, json_object **exit, struct error *err);

/* The exit code for a failure to start a process. */
int session_exit_code(const struct error *err);
