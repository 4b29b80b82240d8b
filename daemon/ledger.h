/*
 * The node's ledger: what its sandboxes have been promised, held against the node policy's
 * capacity. It follows from the table of sandboxes, so it is never stored. Any thread may use it.
 */
#pragma once

#include "daemon/sandbox/sandbox.h"
#include "policy/capacity.h"

#define LEDGER_MAX_QUEUE 256
#define LEDGER_USUAL_WAIT (-1)

struct ledger_request {
	const char *id;
	struct claim claim;
	int64_t wait_ms; /* or LEDGER_USUAL_WAIT, for the node policy's */
	int client;      /* a connection; the wait ends if it closes */
	bool session;    /* it may be sent a notice */
};

/*
 * Blocks until it is this launch's turn and there is room, and then reserves it. Returns 1 if it
 * had to wait, -EAGAIN if it waited in vain, and -EPERM if there could never be room.
 */
int ledger_admit(const struct ledger_request *request, struct error *err);
/* What a sandbox of this plan holds while it runs. */
struct claim ledger_claim(const struct plan *plan);
/* Reserves more for a sandbox that runs, at once or not at all. */
int ledger_raise(const char *id, const struct claim *claim, struct error *err);

/*
 * Lends memory that no launch has asked for to a guest that is no sandbox. A launch that needs it
 * shuts the socket down, and waits for the loan to end. One with the loan's id takes it over.
 */
bool ledger_lend(const char *id, uint64_t memory, int socket);
/* Does to the borrower what such a launch would, and does not wait. */
void ledger_recall(const char *id);
void ledger_end_loan(const char *id);

/* On the loop: makes a sandbox's entry say what it holds now, or removes it. */
void ledger_note(const struct sandbox *sandbox);
void ledger_forget(const char *id);
/* The same for all that a new daemon has adopted. */
void ledger_rebuild(void);

struct ledger_totals {
	struct claim reserved;
	uint64_t lent; /* memory, beside what is reserved */
	uint64_t waiting;
	uint64_t admitted, queued, refused; /* launches, since the daemon started */
};

struct ledger_totals ledger_read(void);
