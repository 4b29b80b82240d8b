#include "runtime/shim/record.h"

#include "common/client.h"
#include "common/spool.h"
#include "runtime/shim/limits/limits.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/sandbox.h"

#define PATIENCE_MS 30000
#define RETRY_MS 1000
#define EXIT_PATIENCE_MS 5000

static TAILQ_HEAD(, record) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static int64_t last_id;
static struct record exit_record;
static void (*exit_done)(void);

void record_cancel(struct record *record)
{
	if (!record->message)
		return;
	if (!record->held)
		TAILQ_REMOVE(&waiting, record, entry);
	loop_cancel(&record->timer);
	json_free(&record->message);
}

static void finish(struct record *record, const struct error *err)
{
	record_cancel(record);
	record->done(record, err);
}

static void on_timer(struct timer *timer)
{
	struct record *record = container_of(timer, struct record, timer);
	struct error err;

	if (loop_now() >= record->deadline) {
		error_set(&err, ETIMEDOUT, "the audit log did not take the record within %d s",
			  PATIENCE_MS / 1000);
		finish(record, &err);
	} else if (!peer_has_daemon() && record == TAILQ_FIRST(&waiting) &&
		   client_start_daemon(&err) < 0) {
		error_wrap(&err, "cannot reach the audit log");
		finish(record, &err);
	} else {
		loop_after(timer, RETRY_MS, on_timer);
	}
}

static void submit(struct record *record, json_object *message,
		   void (*done)(struct record *record, const struct error *err))
{
	*record = (struct record){ .done = done, .message = message };
	json_set_int(message, "id", ++last_id);
	TAILQ_INSERT_TAIL(&waiting, record, entry);
	peer_tell_daemon(json_object_get(message));
}

static json_object *make_message(const char *kind, json_object *observed)
{
	json_object *message = message_new("record");

	json_set_string(message, "kind", kind);
	json_set(message, "host", observed);
	return message;
}

/* On a full disk only the log has room set aside, so then the record waits for a daemon. */
static bool spool(json_object *message)
{
	autojson json_object *entry = json_object_new_object();
	struct error err;

	json_copy(entry, message, "kind");
	json_set_string(entry, "sandbox", sandbox.id);
	json_set_string(entry, "name", sandbox.plan.name);
	json_copy(entry, message, "host");
	if (spool_add(sandbox.spool, entry, &err) == 0)
		return true;
	error_print(&err);
	return false;
}

static void free_record(struct record *record, const struct error *err UNUSED)
{
	free(record);
}

void record_after(const char *kind, json_object *observed)
{
	autojson json_object *message = make_message(kind, observed);
	struct error err;

	json_set_bool(message, "after", true);
	limits_charge_record(false);
	if (!peer_has_daemon() && spool(message))
		return;
	submit(xcalloc(1, sizeof(struct record)), take(message), free_record);
	if (!peer_has_daemon())
		client_start_daemon(&err);
}

static void on_turn(struct timer *timer)
{
	struct record *record = container_of(timer, struct record, timer);

	submit(record, record->message, record->done);
	record->deadline = loop_now() + PATIENCE_MS;
	loop_after(&record->timer, peer_has_daemon() ? RETRY_MS : 0, on_timer);
}

void record_before(struct record *record, const char *kind, json_object *observed,
		   void (*done)(struct record *record, const struct error *err))
{
	/* What a user asks for is not held up by what the guest does. */
	uint64_t wait_ms = limits_charge_record(!json_get(observed, "by"));

	*record = (struct record){ done, make_message(kind, observed), .held = true };
	if (wait_ms)
		loop_after(&record->timer, wait_ms, on_turn);
	else
		on_turn(&record->timer);
}

static void on_exit_recorded(struct record *record UNUSED, const struct error *err UNUSED)
{
	exit_done();
}

static void on_exit_overdue(struct timer *timer UNUSED)
{
	finish(&exit_record, NULL);
}

void record_exit(json_object *report, void (*done)(void))
{
	json_object *message = message_new("ended");

	exit_done = done;
	json_set(message, "report", report);
	submit(&exit_record, message, on_exit_recorded);
	loop_after(&exit_record.timer, peer_has_daemon() ? EXIT_PATIENCE_MS : 0, on_exit_overdue);
}

void record_note_reply(json_object *reply)
{
	struct record *record;
	struct error err;

	TAILQ_FOREACH(record, &waiting, entry)
		if (json_get_int(record->message, "id", 0) == json_get_int(reply, "id", 0))
			break;
	if (record)
		finish(record, message_error(reply, &err) < 0 ? &err : NULL);
}

/* A daemon that died may have written a record already. Twice is better than never. */
void record_note_daemon(bool connected)
{
	for (struct record *record = TAILQ_FIRST(&waiting), *next; record; record = next) {
		next = TAILQ_NEXT(record, entry);
		if (connected) {
			peer_tell_daemon(json_object_get(record->message));
		} else if (record->done == free_record) {
			if (spool(record->message))
				finish(record, NULL);
		} else if (record == &exit_record) {
			loop_after(&exit_record.timer, 0, on_exit_overdue);
		}
	}
}
