#include "daemon/audit/tail.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

#include "common/moment.h"
#include "daemon/audit/verify.h"

#define RESERVE MIB
#define DAY_MS 86400000
#define ACCEPT_HINT                                                                         \
	"see: sandboxctl audit verify; restore the log, or accept the loss, on record, by " \
	"removing "                                                                         \
	"%s/" HEAD_FILE "; then run: sandboxctl shutdown"
#define RESTART_HINT                                                                            \
	"see: sandboxctl audit verify; restore the log, or start a new one by moving %s away; " \
	"then run: sandboxctl shutdown"

void tail_note(struct tail *tail, const char *line, size_t length)
{
	autojson json_object *record = NULL;
	struct chain_label label;
	struct error err;

	if (!chain_peek(line, length, &label))
		return;
	if (chain_text_is(label.kind, "launch") || chain_text_is(label.kind, "adopt")) {
		autofree char *id = xstrndup(label.sandbox.text, label.sandbox.length);
		autofree char *name = xstrndup(label.name.text, label.name.length);

		json_set_string(tail->running, id, name);
	} else if (chain_text_is(label.kind, "exit")) {
		autofree char *id = xstrndup(label.sandbox.text, label.sandbox.length);

		json_object_object_del(tail->running, id);
	} else if (chain_text_is(label.kind, "log.prune") &&
		   json_parse(line, length, &record, &err) == 0) {
		uint64_t through = json_get_int(json_get(record, "host"), "through", 0);

		tail->head.first = MAX(tail->head.first, through + 1);
	}
}

json_object *tail_describe(const struct tail *tail)
{
	json_object *stored = json_object_new_object(), *running = NULL;

	if (json_object_deep_copy(tail->running, &running, NULL) < 0)
		abort();
	json_set_int(stored, "version", CHAIN_VERSION);
	json_set(stored, "head", head_sign(&tail->head, &tail->key));
	json_set(stored, "running", running);
	return stored;
}

/* Opening */

/* Leaves the reader at the record that the stored head names. */
static int find_signed_record(const struct tail *tail, struct reader *reader, struct error *err)
{
	const struct chain_head *wanted = &tail->head.last;
	struct chain_label label = { 0 };
	struct chain_head found;
	char prev[65];
	int result = reader_approach(reader, wanted->seq, err);

	while (result >= 0 && label.seq < wanted->seq && (result = reader_next(reader, err)) > 0)
		chain_peek(reader->line, reader->length, &label);
	if (result < 0 || wanted->seq == 0)
		return MIN(result, 0);
	if (result > 0 && reader->whole && chain_read(reader->line, reader->length, &found, prev) &&
	    streq(found.hash, wanted->hash))
		return 0;
	error_set(err, EBADMSG,
		  "the audit log is damaged: record %" PRIu64 " was signed, and is %s, so none can "
		  "follow it",
		  wanted->seq, result > 0 ? "changed" : "cut off");
	return error_hint(err, ACCEPT_HINT, tail->folder);
}

/* With no head to go by, the last two files are taken at their word. The last may be empty. */
static int find_unsigned_start(struct tail *tail, struct reader *reader, struct error *err)
{
	if (reader->file_count == 0)
		return 0;

	struct log_place start = { reader->files[reader->file_count - MIN(reader->file_count, 2)] };
	int result = reader_seek(reader, start, err) ?: reader_next(reader, err);
	tail->head_was_missing = true;
	tail->head.first = reader->files[0];
	if (result > 0)
		verify_find_start(reader, &tail->head.last);
	return result < 0 ? result : reader_seek(reader, start, err);
}

/*
 * A crash leaves the batch that was being written, and never acknowledged, without its end. After
 * a power cut, some filesystems also show zeros for blocks of it that did not reach the disk.
 */
static bool is_torn(const struct reader *reader, uint64_t size)
{
	return reader->place.file == reader->files[reader->file_count - 1] &&
	       size - reader->place.offset <= TAIL_BATCH + CHAIN_MAX_LINE &&
	       (!reader->whole || memchr(reader->line, '\0', reader->length));
}

static int walk_to_end(struct tail *tail, struct reader *reader, struct error *err)
{
	const char *fault = NULL;
	int result;

	while ((result = reader_next(reader, err)) > 0 &&
	       !(fault = verify_step(reader, &tail->head.last)))
		tail_note(tail, reader->line, reader->length);
	if (!fault)
		return result;
	if (!is_torn(reader, tail->end.offset)) {
		error_set(err, EBADMSG,
			  "%s is damaged after record %" PRIu64 ", so none can follow: %s",
			  reader->path, tail->head.last.seq, fault);
		return error_hint(err, RESTART_HINT, tail->folder);
	}
	tail->unfinished_bytes = tail->end.offset - reader->place.offset;
	tail->end = reader->place;
	if (ftruncate(tail->fd, (off_t)tail->end.offset) < 0)
		return error_sys(err, "cannot repair %s", reader->path);
	return 0;
}

static time_t read_first_time(struct reader *reader, uint64_t file)
{
	struct chain_label label;
	struct error err;

	if (reader_seek(reader, (struct log_place){ file }, &err) < 0 ||
	    reader_next(reader, &err) <= 0 || !chain_peek(reader->line, reader->length, &label))
		return time(NULL);

	autofree char *text = xstrndup(label.time.text, label.time.length);
	return moment_milliseconds(text, time(NULL) * 1000) / 1000;
}

static int open_file(const char *folder, uint64_t file, int flags, struct error *err)
{
	autofree char *path = log_path(folder, file);
	autoclose int fd = open(path, O_RDWR | O_CLOEXEC | flags, 0600);

	if (fd < 0 || (flags & O_CREAT && file_sync_parent(AT_FDCWD, path) < 0))
		return error_sys(err, "cannot open %s", path);
	return take_fd(&fd);
}

static int open_last_file(struct tail *tail, const struct reader *reader, struct error *err)
{
	struct stat status;

	tail->end.file = reader->file_count ? reader->files[reader->file_count - 1] : 1;
	tail->fd = open_file(tail->folder, tail->end.file, reader->file_count ? 0 : O_CREAT, err);
	if (tail->fd < 0)
		return tail->fd;
	if (fstat(tail->fd, &status) < 0)
		return error_sys(err, "cannot open the audit log");
	tail->end.offset = status.st_size;
	return 0;
}

static int load_head(struct tail *tail, struct error *err)
{
	autojson json_object *stored = NULL;
	struct head head;
	int result = head_load(tail->folder, &tail->key.public, &head, &stored, err);

	if (result == -EBADMSG)
		return error_hint(err, ACCEPT_HINT, tail->folder);
	if (result < 0)
		return result == -ENOENT ? 0 : result;
	tail->head = head;
	tail->stored_head = json_object_get(json_get(stored, "head"));
	tail->knows_running = json_object_is_type(json_get(stored, "running"), json_type_object);
	if (tail->knows_running) {
		json_object_put(tail->running);
		tail->running = json_object_get(json_get(stored, "running"));
	}
	return 0;
}

/* The head comes first, so that a log without one is never our own doing. */
static int begin_log(struct tail *tail, struct error *err)
{
	autojson json_object *stored = tail_describe(tail);

	if (file_sync_parent(AT_FDCWD, tail->folder) < 0)
		return error_sys(err, "cannot create %s", tail->folder);
	return head_save(tail->folder, stored, err);
}

int tail_open(const char *state, struct tail *tail, struct error *err)
{
	autofree char *key_path = xasprintf("%s/" KEY_FILE, state);
	autoreader struct reader reader = READER_NEW;

	*tail = (struct tail){ .folder = xasprintf("%s/audit", state),
			       .head = { 1, chain_start() },
			       .running = json_object_new_object(),
			       .fd = -1 };
	autoclose int folder = file_make_folder(AT_FDCWD, tail->folder, 0700, err);
	if (folder < 0 || key_open(key_path, &tail->key, err) < 0 || load_head(tail, err) < 0 ||
	    reader_open(tail->folder, LOG_END, &reader, err) < 0)
		return -err->code;

	if ((tail->stored_head   ? find_signed_record(tail, &reader, err)
	     : reader.file_count ? find_unsigned_start(tail, &reader, err)
				 : begin_log(tail, err)) < 0 ||
	    open_last_file(tail, &reader, err) < 0 || walk_to_end(tail, &reader, err) < 0)
		return -err->code;
	/* A daemon that was killed may have left its last batch in the page cache alone. */
	if (fdatasync(tail->fd) < 0)
		return error_sys(err, "cannot flush the audit log");
	tail->begun = read_first_time(&reader, tail->end.file);
	return 0;
}

int tail_check(const struct tail *tail, struct error *err)
{
	autofree char *path = log_path(tail->folder, tail->end.file);
	struct stat named, ours;

	if (stat(path, &named) == 0 && fstat(tail->fd, &ours) == 0 && named.st_ino == ours.st_ino &&
	    (uint64_t)ours.st_size == tail->end.offset)
		return 0;
	error_set(err, EBADMSG, "the audit log is damaged: %s was moved or changed while in use",
		  path);
	return error_hint(err, "the log rotates itself, and no other program may; put the file "
			       "back, and see: sandboxctl audit verify");
}

/* Making room */

/* A file goes only as a whole, so with a limit on age it may not span much of that. */
static bool is_rotation_due(const struct tail *tail, const struct audit_settings *settings)
{
	int64_t span_ms = (int64_t)MIN(settings->max_age_ms, DAY_MS);

	return tail->end.offset >= settings->rotate_size ||
	       (tail->end.offset > 0 && span_ms && (time(NULL) - tail->begun) * 1000 >= span_ms);
}

bool tail_needs_room(const struct tail *tail, const struct audit_settings *settings)
{
	return tail->allocated < tail->end.offset + RESERVE || is_rotation_due(tail, settings);
}

/* A filesystem that cannot set blocks aside goes without. */
static int reserve(struct tail_room *room, struct error *err)
{
	if (fallocate(room->fd, FALLOC_FL_KEEP_SIZE, (off_t)room->end.offset, 2 * RESERVE) < 0 &&
	    (errno == ENOSPC || errno == EDQUOT))
		return error_sys(err, "the audit log cannot take the record");
	room->allocated = room->end.offset + 2 * RESERVE;
	return 0;
}

/* If the new file cannot have its reserve, the old one goes on. */
static int rotate(const struct tail *tail, struct tail_room *room, struct error *err)
{
	struct tail_room fresh = { .end.file = tail->head.last.seq + 1 };
	autofree char *path = log_path(tail->folder, fresh.end.file);

	fresh.fd = open_file(tail->folder, fresh.end.file, O_CREAT | O_TRUNC, err);
	if (fresh.fd < 0 || reserve(&fresh, err) < 0) {
		close_fd(&fresh.fd);
		unlink(path);
		file_sync_parent(AT_FDCWD, path);
		return -err->code;
	}
	*room = fresh;

	/* This gives the old reserve back. A file's age is that of its last record. */
	struct stat status;
	if (fstat(tail->fd, &status) == 0 && ftruncate(tail->fd, status.st_size) == 0)
		futimens(tail->fd, (struct timespec[]){ status.st_atim, status.st_mtim });
	return 0;
}

int tail_make_room(const struct tail *tail, const struct audit_settings *settings,
		   struct tail_room *room, struct error *err)
{
	*room = (struct tail_room){ tail->fd, tail->end, tail->allocated };
	if (is_rotation_due(tail, settings) && rotate(tail, room, err) == 0)
		return 0;
	return reserve(room, err);
}

void tail_use_room(struct tail *tail, const struct tail_room *room)
{
	if (room->fd != tail->fd)
		close(tail->fd);
	if (room->end.offset == 0)
		tail->begun = time(NULL);
	tail->fd = room->fd;
	tail->end = room->end;
	tail->allocated = room->allocated;
}
