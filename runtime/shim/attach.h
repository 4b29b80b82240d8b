/*
 * Clients that come to the main process and go again while it runs. One has its streams at a time.
 * With none, its output only goes to the log, and its input waits.
 */
#pragma once

#include "runtime/shim/peer.h"

/* For a main process that is launched with no client. */
void attach_expect_visitors(struct process *process);
/* Makes way for a client, by sending off an earlier visitor. A launch's own client is not sent off.
 */
int attach_make_way(struct process *process, struct error *err);
/* The process has been given this client and new pipes. */
void attach_welcome(struct process *process, struct peer *client);
/* Lets the client go, and the process run on. */
void attach_release(struct process *process);

/* A client's "detach" and "end_input". */
int attach_op_detach(struct peer *peer, struct message *message, struct error *err);
int attach_op_end_input(struct peer *peer, struct message *message, struct error *err);
