/* The end of the log, where records are added: found and mended at the start, and then rotated. */
#pragma once

#include "daemon/audit/head.h"
#include "daemon/audit/reader.h"
#include "daemon/audit/settings.h"

/* A batch is closed once it is this large, so that it keeps the next one waiting only so long. */
#define TAIL_BATCH (512 * KIB)

struct tail {
	char *folder;
	struct key key;
	/* What is durable. */
	struct head head;
	struct log_place end;
	json_object
		*running; /* the names, by id, of sandboxes that were launched and have not ended */

	int fd;
	uint64_t allocated; /* bytes of the file that have blocks, which run on past its end */
	time_t begun;       /* the time of its first record */

	/* What tail_open found. */
	bool knows_running; /* false if the log may have begun after some launch */
	bool head_was_missing;
	uint64_t unfinished_bytes;
	json_object *stored_head;
};

/* Checks all that follows the stored head. After a failure, nothing may be added or signed. */
int tail_open(const char *state, struct tail *tail, struct error *err);
/* Fails if the file is not the one that we opened, or not as we left it. */
int tail_check(const struct tail *tail, struct error *err);
/* Takes account of a line, without its newline, that has become durable. */
void tail_note(struct tail *tail, const char *line, size_t length);
/* A HEAD_FILE for it as it stands, which shares nothing with it. */
json_object *tail_describe(const struct tail *tail);

/* The file to write to next. */
struct tail_room {
	int fd;
	struct log_place end;
	uint64_t allocated;
};

/* Whether tail_make_room should come before the next batch. */
bool tail_needs_room(const struct tail *tail, const struct audit_settings *settings);
/*
 * Begins a new file if one is due, and sets blocks aside for the records that end sandboxes on a
 * full disk. It blocks, and fails if those cannot be had. `room` is valid either way.
 */
int tail_make_room(const struct tail *tail, const struct audit_settings *settings,
		   struct tail_room *room, struct error *err);
void tail_use_room(struct tail *tail, const struct tail_room *room);
