#include "daemon/audit/audit.h"

#include <stdio.h>
#include <uv.h>

#include "daemon/audit/backlog.h"
#include "daemon/audit/commit.h"
#include "daemon/audit/keeper.h"
#include "daemon/audit/queue.h"
#include "daemon/daemon.h"
#include "daemon/worker.h"

#define PATIENCE_MS 5000
#define RETRY_MS 250
#define LANE_SIZE 32

enum urgency {
	BEFORE,
	AFTER,
	TRY
};

struct item {
	struct queued queued;
	char *entry; /* as text, which is one allocation where json-c's form is dozens */
	char lane[LANE_SIZE];
	audit_done *done;
	void *context;
	enum urgency urgency;
	uint64_t ticket, deadline;
	uint64_t awaited; /* with no entry: how many earlier records are still queued */
	bool oversized;
};
STAILQ_HEAD(items, queued);

static struct {
	struct tail tail;
	struct audit_settings settings;
	/* Each holds if its `code` is set. The first stops all records, the others new reach. */
	struct error damage, bad_settings, no_room;

	struct queue waiting;
	struct items writing, held, barriers;
	uint64_t tickets, unsettled; /* the latter counts those waiting and those being written */
	bool busy;
	struct buf batch;
	struct chain_head batch_head;
	struct work work;
	struct tail_room room;
	uv_timer_t timer, retry_timer;
	void (*idle)(void), (*grown)(void);
} audit = { .writing = STAILQ_HEAD_INITIALIZER(audit.writing),
	    .held = STAILQ_HEAD_INITIALIZER(audit.held),
	    .barriers = STAILQ_HEAD_INITIALIZER(audit.barriers) };

static void advance(uv_timer_t *timer);

static struct item *pop(struct items *items)
{
	struct queued *first = STAILQ_FIRST(items);

	if (!first)
		return NULL;
	STAILQ_REMOVE_HEAD(items, next);
	return container_of(first, struct item, queued);
}

static void enqueue(struct item *item)
{
	item->ticket = ++audit.tickets;
	if (item->entry) {
		audit.unsettled++;
		queue_add(&audit.waiting, item->lane, &item->queued);
	} else {
		item->awaited = audit.unsettled;
		STAILQ_INSERT_TAIL(&audit.barriers, &item->queued, next);
	}
	if (!audit.busy && !uv_is_active((uv_handle_t *)&audit.timer))
		uv_timer_start(&audit.timer, advance, 0, 0);
}

static void retry_held(uv_timer_t *timer UNUSED)
{
	for (struct item *item; (item = pop(&audit.held));)
		enqueue(item);
}

static void conclude(struct item *item, const struct error *failure)
{
	struct error err;

	if (item->oversized) {
		error_set(&err, E2BIG, "its record would be over the audit log's limit of 4 MiB");
		failure = &err;
	}
	if (failure && item->urgency == AFTER)
		backlog_keep(item->entry, failure);
	if (item->done)
		item->done(item->context, item->urgency == AFTER ? NULL : failure);
	free(item->entry);
	free(item);
}

/* A record of what is yet to happen gets more tries, unless only the operator can help it. */
static void settle(struct item *item, const struct error *failure)
{
	struct queued *each;

	audit.unsettled--;
	STAILQ_FOREACH(each, &audit.barriers, next)
	{
		struct item *barrier = container_of(each, struct item, queued);

		barrier->awaited -= barrier->ticket > item->ticket;
	}
	if (!failure || failure->code == EBADMSG || failure == &audit.bad_settings ||
	    item->urgency != BEFORE || item->deadline <= uv_now(uv_default_loop())) {
		conclude(item, failure);
		return;
	}
	if (STAILQ_EMPTY(&audit.held))
		uv_timer_start(&audit.retry_timer, retry_held, RETRY_MS, 0);
	STAILQ_INSERT_TAIL(&audit.held, &item->queued, next);
}

static void note_batch(void)
{
	const char *end = audit.batch.data + audit.batch.length;

	for (const char *line = audit.batch.data, *newline;
	     (newline = memchr(line, '\n', end - line)); line = newline + 1)
		tail_note(&audit.tail, line, newline - line);
}

static void end_batch(const struct error *failure)
{
	if (!failure && audit.batch.length > 0) {
		audit.tail.end.offset += audit.batch.length;
		audit.tail.head.last = audit.batch_head;
		note_batch();
		keeper_note_change();
		backlog_note_success();
		if (audit.grown)
			take(audit.grown)();
	}
	for (struct item *item; (item = pop(&audit.writing));)
		settle(item, failure);
	buf_free(&audit.batch);
	audit.busy = false;
	uv_timer_start(&audit.timer, advance, 0, 0);
}

static void add_disk_hint(struct error *err)
{
	error_hint(err, "nothing starts unrecorded: check the disk that holds %s",
		   audit.tail.folder);
}

static void on_committed(int result)
{
	struct error err;

	if (result == 0) {
		end_batch(NULL);
		return;
	}
	errno = -result;
	error_sys(&err, "the audit log cannot take the record");
	add_disk_hint(&err);
	/* This frees the reserve too. */
	audit.tail.allocated = 0;
	if (ftruncate(audit.tail.fd, (off_t)audit.tail.end.offset) < 0)
		audit.damage = err;
	end_batch(&err);
}

static void start_batch(const struct error *failure)
{
	const struct error *refusal = audit.bad_settings.code ? &audit.bad_settings
				      : audit.no_room.code    ? &audit.no_room
							      : NULL;
	struct queued *next;

	audit.batch_head = audit.tail.head.last;
	while (audit.batch.length < TAIL_BATCH && (next = queue_take(&audit.waiting))) {
		struct item *item = container_of(next, struct item, queued);

		if (refusal && item->urgency == BEFORE) {
			settle(item, refusal);
			continue;
		}
		item->oversized = !chain_append(&audit.batch_head, item->entry, &audit.batch);
		STAILQ_INSERT_TAIL(&audit.writing, next, next);
	}
	if (failure || audit.batch.length == 0)
		end_batch(failure);
	else
		commit_start(audit.tail.fd, &audit.batch, (off_t)audit.tail.end.offset,
			     on_committed);
}

static int make_room(struct work *work UNUSED, struct error *err)
{
	return tail_make_room(&audit.tail, &audit.settings, &audit.room, err);
}

static void on_room_made(struct work *work UNUSED, const struct error *err)
{
	tail_use_room(&audit.tail, &audit.room);
	audit.no_room = err ? *err : (struct error){ 0 };
	if (err)
		add_disk_hint(&audit.no_room);
	start_batch(NULL);
}

static void release_barriers(void)
{
	const struct queued *first;

	/* An earlier one never awaits more than a later one. */
	while ((first = STAILQ_FIRST(&audit.barriers)) &&
	       container_of(first, struct item, queued)->awaited == 0)
		conclude(pop(&audit.barriers), NULL);
}

static void advance(uv_timer_t *timer UNUSED)
{
	struct error err;

	release_barriers();
	if (audit.busy)
		return;
	if (queue_is_empty(&audit.waiting)) {
		if (audit.idle && STAILQ_EMPTY(&audit.held))
			keeper_finish(audit.idle);
		return;
	}
	audit.busy = true;
	if (audit.damage.code)
		start_batch(&audit.damage);
	else if (tail_check(&audit.tail, &err) < 0)
		start_batch(&err);
	else if (tail_needs_room(&audit.tail, &audit.settings))
		worker_start(&audit.work, make_room, on_room_made);
	else
		start_batch(NULL);
}

static void submit(json_object *entry, enum urgency urgency, audit_done *done, void *context)
{
	struct item *item = xcalloc(1, sizeof *item);

	*item = (struct item){ .entry = entry ? xstrdup(json_text(entry)) : NULL,
			       .done = done,
			       .context = context,
			       .urgency = urgency,
			       .deadline = uv_now(uv_default_loop()) + PATIENCE_MS };
	snprintf(item->lane, sizeof item->lane, "%s", json_get_string(entry, "sandbox", ""));
	json_object_put(entry);
	enqueue(item);
}

void audit_before(json_object *entry, audit_done *done, void *context)
{
	submit(entry, BEFORE, done, context);
}

void audit_after(json_object *entry, audit_done *done, void *context)
{
	submit(entry, AFTER, done, context);
}

void audit_try(json_object *entry, audit_done *done, void *context)
{
	submit(entry, TRY, done, context);
}

json_object *audit_entry(const char *kind, const char *id, const char *name)
{
	json_object *entry = json_object_new_object();

	json_set_string(entry, "kind", kind);
	json_set_string(entry, "sandbox", id);
	json_set_string(entry, "name", name);
	return entry;
}

struct audit_extent *audit_copy_extent(void)
{
	struct audit_extent *extent = xcalloc(1, sizeof *extent);

	*extent = (struct audit_extent){ audit.tail.folder,
					 audit.damage.code ? LOG_END : audit.tail.end,
					 audit.tail.head, audit.tail.key.public, audit.damage };
	return extent;
}

void audit_watch(void (*grown)(void))
{
	audit.grown = grown;
}

int audit_sign(uint64_t first, json_object **head, struct error *err)
{
	const struct head *whole = &audit.tail.head;
	struct head part = { MIN(MAX(first, whole->first), whole->last.seq + 1), whole->last };

	*head = audit.damage.code ? json_object_get(audit.tail.stored_head)
				  : head_sign(&part, &audit.tail.key);
	*err = audit.damage;
	return *head ? 0 : -err->code;
}

json_object *audit_running(void)
{
	return audit.tail.running;
}

bool audit_knows_running(void)
{
	return audit.tail.knows_running && !audit.damage.code;
}

void audit_when_idle(void (*idle)(void))
{
	audit.idle = idle;
	uv_timer_start(&audit.timer, advance, 0, 0);
}

static void record_repair(const struct tail *tail)
{
	json_object *entry = audit_entry("log.repair", NULL, NULL);
	json_object *host = json_set_object(entry, "host");

	if (tail->unfinished_bytes)
		json_set_int(host, "unfinished_bytes", (int64_t)tail->unfinished_bytes);
	if (tail->head_was_missing)
		json_set_bool(host, "head_missing", true);
	audit_after(entry, NULL, NULL);
}

void audit_open(void)
{
	struct error err;

	uv_timer_init(uv_default_loop(), &audit.timer);
	uv_timer_init(uv_default_loop(), &audit.retry_timer);
	if (audit_settings_load(sandboxd.home.config, &audit.settings, &err) < 0) {
		audit.bad_settings = err;
		error_hint(&audit.bad_settings, "%s%smend it, and then run: sandboxctl shutdown",
			   err.hint, *err.hint ? "; " : "");
	}
	if (tail_open(sandboxd.home.state, &audit.tail, &err) < 0) {
		audit.damage = err;
		return;
	}
	if (audit.tail.unfinished_bytes || audit.tail.head_was_missing)
		record_repair(&audit.tail);
	keeper_start(&audit.tail, &audit.settings);
	backlog_drain();
}
