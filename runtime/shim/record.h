/* The shim's requests to the daemon, which alone writes the audit log. */
#pragma once

#include <sys/queue.h>

#include "common/channel.h"
#include "common/loop.h"

/* Its owner embeds it. A zeroed one is idle. */
struct record {
	void (*done)(struct record *record, const struct error *err);
	json_object *message;
	struct timer timer;
	uint64_t deadline;
	bool held; /* by the ceiling on records, so the daemon has yet to hear of it */
	TAILQ_ENTRY(record) entry;
};

/*
 * For an effect that must not happen unrecorded: `done` gets NULL once the record is on disk, or an
 * error if it cannot be. Starts a daemon if none runs. Takes over `observed`.
 */
void record_before(struct record *record, const char *kind, json_object *observed,
		   void (*done)(struct record *record, const struct error *err));
void record_cancel(struct record *record);

/* For what has happened. It never waits: with no daemon, it goes to the spool. Takes over
 * `observed`. */
void record_after(const char *kind, json_object *observed);

/* For the sandbox's end, which never waits long, and not at all for a daemon that is away. */
void record_exit(json_object *report, void (*done)(void));

void record_note_reply(json_object *reply);
void record_note_daemon(bool connected);
