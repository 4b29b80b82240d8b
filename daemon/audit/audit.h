/* The audit log's one writer. Records that arrive while a batch is being flushed share the next. */
#pragma once

#include "daemon/audit/head.h"
#include "daemon/audit/reader.h"

/*
 * Opens the log, and moves the spool into it. A log that is damaged still opens, so that sandboxes
 * can be ended: it refuses every record.
 */
void audit_open(void);
/* Calls back once all that is queued is written, signed and forwarded. */
void audit_when_idle(void (*idle)(void));

/* A record of the kind, about a sandbox unless `id` is NULL. Callers add "host" and "guest". */
json_object *audit_entry(const char *kind, const char *id, const char *name);

typedef void audit_done(void *context, const struct error *err);

/*
 * For what has yet to happen: `done` gets NULL once the record is on disk. If the log cannot take
 * it, it waits a while and then fails. Takes over the entry, and never calls `done` before
 * returning.
 */
void audit_before(json_object *entry, audit_done *done, void *context);
/* For what has happened: one try, then the spool. `done` may be NULL, and always gets NULL.
 * With no entry, it only waits for the records before it. */
void audit_after(json_object *entry, audit_done *done, void *context);
/* One try, and `done` hears how it went. */
void audit_try(json_object *entry, audit_done *done, void *context);

/* What has been acknowledged so far. */
struct audit_extent {
	const char *folder;
	struct log_place end;
	struct head head;
	struct public_key key;
	struct error damage; /* if `code` is set, `head` is only as far as the log could be read */
};

/* For a worker to read from; the caller frees it. */
struct audit_extent *audit_copy_extent(void);
/* Calls back, once, after the next batch. There is one watcher. */
void audit_watch(void (*grown)(void));
/* Signs the log from `first`, or from its start, to its end. If it is damaged, the last head. */
int audit_sign(uint64_t first, json_object **head, struct error *err);

/* The names, by id, of sandboxes with a launch on record and no exit. It changes with the log. */
json_object *audit_running(void);
/* Whether the log has seen every launch, so that one which is not running has its exit. */
bool audit_knows_running(void);
