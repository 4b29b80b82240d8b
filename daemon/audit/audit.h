/* The audit log's one writer. Records that arrive while a batch is being flushed share the next. */
#pragma once

#include "daemon/audit/chain.h"

/* What has been acknowledged so far. */
struct audit_extent {
	const char *path;
	uint64_t size;
	struct chain_head head;
};

int audit_open(struct error *err);
/* For a worker to read from; the caller frees it. */
struct audit_extent *audit_copy_extent(void);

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

/* Moves spooled records into the log. */
void audit_drain_spool(void);
void audit_when_idle(void (*idle)(void));
