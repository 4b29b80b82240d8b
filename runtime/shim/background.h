/*
 * Execs that have no client. The shim keeps the latest output of each in a file with no name, and
 * how it ended, so they outlive the daemon and nothing of them outlives the sandbox.
 */
#pragma once

#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"

/* Those that have ended make room for new ones, oldest first. */
#define BACKGROUND_MOST_KEPT 64

/* Sets the process's `background`, and adds its id to what is `observed` for the record. */
int background_add(struct process *process, json_object *observed, struct error *err);
/* Answers the client that asked for it, and lets that client go. */
void background_note_created(struct process *process);
void background_note_output(struct link_fd *end, const void *data, size_t size);
/* Only the first call counts. With no outcome, it is forgotten. */
void background_note_end(struct process *process, const struct outcome *outcome);

/*
 * The op "execs". It lists them all; or with "exec", sends that one any "signal" and describes it,
 * with its log and an eventfd that is ready once it has ended.
 */
int background_answer(struct peer *peer, json_object *request, struct error *err);
