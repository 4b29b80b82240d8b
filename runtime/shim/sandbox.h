/* The one sandbox that a shim looks after, from its launch to its end. */
#pragma once

#include "common/channel.h"
#include "common/link.h"
#include "runtime/shim/outcome.h"

enum phase {
	PHASE_NEW,
	PHASE_BOOTING,
	PHASE_UP,       /* the guest has said hello */
	PHASE_STOPPING, /* the VMM has been told to die */
	PHASE_STOPPED,  /* it is dead, and the daemon is being told */
	PHASE_ENDED,
};

struct sandbox {
	enum phase phase;
	struct plan plan;
	char *id;
	uid_t uid; /* for its jails */
	int folder, spool;
	bool persistent;          /* some disk outlives the guest */
	bool workspace_untouched; /* says the guest */
	const char *origin;       /* of its guest: "cold", "template", "spare" or "checkpoint" */
	json_object *timings;     /* common/timings.h */
	struct link link;
	struct outcome outcome;
};

extern struct sandbox sandbox;

/* Boots the guest that the daemon's message describes. A failure is an end like any other. */
void sandbox_launch(struct message *message);
/* The guest has created the main process, so it did not hang while booting. */
void sandbox_note_booted(void);

/* Stops the guest now. The first outcome that is given stands. */
void sandbox_stop(struct outcome outcome);
/* The same, but a guest that still answers gets a moment to hand over its output and its writes. */
void sandbox_kill(struct outcome outcome);
/* Asks the main process to exit, and kills it if it has not after `patience_ms`. */
void sandbox_terminate(int signal, uint64_t patience_ms);

/* A "state" message. */
json_object *sandbox_describe(void);
/* Sets "origin" and "timings". */
void sandbox_describe_start(json_object *object);
/* Sends it to the daemon. */
void sandbox_announce(void);
