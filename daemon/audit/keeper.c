#include "daemon/audit/keeper.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <uv.h>

#include "daemon/audit/audit.h"
#include "daemon/audit/forward.h"
#include "daemon/worker.h"

#define DELAY_MS 1000

static const struct tail *tail;
static const struct audit_settings *settings;
static uv_timer_t timer;
static bool changed, busy, failing;
static void (*when_finished)(void);

/* One pass. The worker has it to itself. */
static struct {
	struct work work;
	json_object *stored;
	struct head head;
	struct log_place end;
	bool is_new;        /* the head differs from the one on disk */
	uint64_t forwarded; /* no later record may go */
	/* What the settings say should go next. */
	uint64_t through, bytes;
	const char *reason;
} pass;

/* Files go only once a stored head no longer claims them. Readers hold the folder's lock. */
static int remove_retired(const uint64_t *files, int count, struct error *err)
{
	autoclose int lock = -1;
	int removed = 0;

	for (; removed + 1 < count && files[removed + 1] <= pass.head.first; removed++) {
		autofree char *path = log_path(tail->folder, files[removed]);

		if (lock < 0 &&
		    (lock = open(tail->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0)
			flock(lock, LOCK_EX);
		if (unlink(path) < 0)
			return error_sys(err, "cannot remove %s", path);
	}
	return removed;
}

static struct stat examine(uint64_t file)
{
	autofree char *path = log_path(tail->folder, file);
	struct stat status;

	return stat(path, &status) == 0 ? status : (struct stat){ .st_mtime = time(NULL) };
}

/* Whatever is younger than `min_age` stays, so that no flood can push out what came before it. */
static void choose_next(const uint64_t *files, int count)
{
	uint64_t total = 0;

	for (int i = 0; i < count; i++)
		total += examine(files[i]).st_size;
	for (int i = 0; i + 1 < count && files[i + 1] - 1 <= pass.forwarded; i++) {
		struct stat status = examine(files[i]);
		const time_t age = time(NULL) - status.st_mtime;
		uint64_t age_ms = MAX(age, 0) * 1000;

		if (settings->max_age_ms && age_ms > settings->max_age_ms)
			pass.reason = "max_age";
		else if (settings->max_size && total - pass.bytes > settings->max_size &&
			 age_ms >= settings->min_age_ms)
			pass.reason = "max_size";
		else
			break;
		pass.through = files[i + 1] - 1;
		pass.bytes += status.st_size;
	}
}

static int keep(struct work *work UNUSED, struct error *err)
{
	autofree uint64_t *files = NULL;
	int count, removed;

	if ((pass.is_new && head_save(tail->folder, pass.stored, err) < 0) ||
	    (count = log_list(tail->folder, &files, err)) < 0 ||
	    (removed = remove_retired(files, count, err)) < 0)
		return -err->code;
	if (count > 0)
		choose_next(files + removed, count - removed);
	return 0;
}

static void begin_pass(uv_timer_t *handle);

static void schedule(void)
{
	if (busy)
		return;
	if (changed && (when_finished || !uv_is_active((uv_handle_t *)&timer)))
		uv_timer_start(&timer, begin_pass, when_finished ? 0 : DELAY_MS, 0);
	else if (when_finished)
		forward_finish(when_finished);
}

static void end_pass(void *context UNUSED, const struct error *err UNUSED)
{
	busy = false;
	schedule();
}

/* Once this is durable the log starts later, and the next pass removes the files. */
static void record_pruning(void)
{
	json_object *entry = audit_entry("log.prune", NULL, NULL);
	json_object *host = json_set_object(entry, "host");

	json_set_int(host, "from", (int64_t)pass.head.first);
	json_set_int(host, "through", (int64_t)pass.through);
	json_set_int(host, "bytes", (int64_t)pass.bytes);
	json_set_string(host, "reason", pass.reason);
	audit_try(entry, end_pass, NULL);
}

static void on_kept(struct work *work UNUSED, const struct error *err)
{
	if (err && !failing)
		error_print(err);
	failing = err != NULL;
	forward_offer(json_text(json_get(pass.stored, "head")), pass.head, pass.end);
	json_free(&pass.stored);
	if (pass.reason)
		record_pruning();
	else
		end_pass(NULL, NULL);
}

static void begin_pass(uv_timer_t *handle UNUSED)
{
	uint64_t on_disk = pass.head.last.seq;

	changed = false;
	busy = true;
	pass = (__typeof__(pass)){ .stored = tail_describe(tail),
				   .head = tail->head,
				   .end = tail->end,
				   .is_new = failing || tail->head.last.seq != on_disk,
				   .forwarded = forward_least_delivered() };
	worker_start(&pass.work, keep, on_kept);
}

void keeper_note_change(void)
{
	changed = true;
	schedule();
}

void keeper_start(const struct tail *log_tail, const struct audit_settings *log_settings)
{
	tail = log_tail;
	settings = log_settings;
	pass.head.last.seq = json_get_int(tail->stored_head, "seq", 0);
	uv_timer_init(uv_default_loop(), &timer);
	forward_start(tail->folder, settings->forward);
	keeper_note_change();
}

void keeper_finish(void (*finished)(void))
{
	when_finished = finished;
	schedule();
}
