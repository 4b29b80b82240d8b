/* A log's folder in a scratch state folder, written as the daemon writes it but with no daemon. */
#pragma once

#include "daemon/audit/tail.h"
#include "tests/unit/unit.h"

static const struct audit_settings small_files = { .rotate_size = 4 * KIB };

struct log {
	char state[32];
	struct tail tail;
};

static inline void log_close(struct log *log)
{
	close_fd(&log->tail.fd);
	json_free(&log->tail.running);
	json_free(&log->tail.stored_head);
	free(take(log->tail.folder));
}

static inline int log_reopen(struct log *log, struct error *err)
{
	log_close(log);
	return tail_open(log->state, &log->tail, err);
}

static inline struct log log_new(void)
{
	struct log log = { "/tmp/sandboxd-log-XXXXXX" };
	struct error err;

	assert_non_null(mkdtemp(log.state));
	assert_int_equal(tail_open(log.state, &log.tail, &err), 0);
	return log;
}

static inline void log_remove(struct log *log)
{
	log_close(log);
	file_remove_tree(AT_FDCWD, log->state);
}
#define autolog CLEANUP(log_remove)

static inline void log_add(struct log *log, const struct audit_settings *settings, const char *kind,
			   const char *sandbox)
{
	autojson json_object *entry = json_object_new_object();
	autobuf struct buf line = { 0 };
	struct tail *tail = &log->tail;
	struct tail_room room;
	struct error err;

	if (tail_needs_room(tail, settings)) {
		assert_int_equal(tail_make_room(tail, settings, &room, &err), 0);
		tail_use_room(tail, &room);
	}
	json_set_string(entry, "kind", kind);
	json_set_string(entry, "sandbox", sandbox);
	json_set_string(entry, "name", sandbox);
	assert_true(chain_append(&tail->head.last, json_text(entry), &line));
	assert_int_equal(pwrite(tail->fd, line.data, line.length, (off_t)tail->end.offset),
			 line.length);
	tail->end.offset += line.length;
	tail_note(tail, line.data, line.length - 1);
}

static inline void log_sign(const struct log *log)
{
	autojson json_object *stored = tail_describe(&log->tail);
	struct error err;

	assert_int_equal(head_save(log->tail.folder, stored, &err), 0);
}
