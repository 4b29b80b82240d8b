/*
 * What one sandbox reached, was denied and changed, gathered from the audit log. Its size is
 * bounded however long the record is. Any string in it may have come from a guest.
 */
#pragma once

#include "common/json.h"

#define ACCOUNT_MOST_FINDINGS 500
#define ACCOUNT_MOST_EVENTS 2000

enum topic {
	TOPIC_REACHED,
	TOPIC_DENIED,
	TOPIC_CHANGED,
	TOPIC_OTHER, /* of an event; there are no such findings */
};

struct account {
	char *id, *name;
	json_object *launch, *exit; /* the records of its latest run; `exit` is NULL during it */
	json_object *events;        /* the first records and the latest */
	uint64_t events_left_out, runs;
	json_object *findings[TOPIC_OTHER]; /* figures, by the place or path that they are about */
	uint64_t left_out[TOPIC_OTHER];     /* records about places beyond the limit */
	json_object *changes;               /* as `diff --json` gives them */
	char *no_changes;                   /* why those are unknown, if it had a workspace */
};

void account_free(struct account *account);
#define autoaccount CLEANUP(account_free)

/* Of the latest sandbox with that name or id. `cursor` is where to start in the log, or NULL. */
int account_gather(const char *name, const char *cursor, struct account *account,
		   struct error *err);
enum topic account_topic(json_object *record);
/* Adds a figure from a record. The total stays where its rate a second still fits 64 bits. */
int64_t account_sum(int64_t total, int64_t more);
/* "3 connections, 2 KiB sent", and so on, from a finding's figures. */
NEVER_NULL char *account_tell(json_object *figures);
/* "exit 0 after 3.1 s", or "still running". */
NEVER_NULL char *account_outcome(const struct account *account);
/* "3.1 s", "4m 07s", "2h 15m". */
NEVER_NULL char *account_duration(int64_t milliseconds);
