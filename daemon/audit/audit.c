#include "daemon/audit/audit.h"

#include <sys/queue.h>
#include <sys/stat.h>
#include <uv.h>

#include "common/spool.h"
#include "daemon/audit/commit.h"
#include "daemon/daemon.h"

/* A file is named for the first record in it. */
#define LOG_FILE "000000000001.jsonl"
#define PATIENCE_MS 5000
#define RETRY_MS 250
/* Nearly always holds the last whole record. */
#define USUAL_TAIL (64 * KIB)

struct item {
	json_object *entry;
	audit_done *done;
	void *context;
	bool oversized;
	uint64_t deadline; /* 0 for a record that is spooled instead of waiting */
	char *spooled;     /* its file, if it is in the spool */
	STAILQ_ENTRY(item) next;
};
STAILQ_HEAD(items, item);

static struct {
	int fd;
	struct audit_extent durable;
	struct error damage; /* why nothing can be added, if `code` is set */
	struct items waiting, writing;
	struct buf batch;
	struct chain_head batch_head;
	uv_timer_t timer;
	bool spool_in_use;
	void (*idle)(void);
} audit = { .waiting = STAILQ_HEAD_INITIALIZER(audit.waiting),
	    .writing = STAILQ_HEAD_INITIALIZER(audit.writing) };

struct audit_extent *audit_copy_extent(void)
{
	return memcpy(xcalloc(1, sizeof audit.durable), &audit.durable, sizeof audit.durable);
}

json_object *audit_entry(const char *kind, const char *id, const char *name)
{
	json_object *entry = json_object_new_object();

	json_set_string(entry, "kind", kind);
	json_set_string(entry, "sandbox", id);
	json_set_string(entry, "name", name);
	return entry;
}

static void conclude(struct item *item, const struct error *failure)
{
	struct error err;

	if (item->oversized) {
		error_set(&err, E2BIG, "its record would be over the audit log's limit of 4 MiB");
		failure = &err;
	}
	if (!failure && item->spooled)
		unlinkat(sandboxd.spool, item->spooled, 0);
	if (failure && !item->deadline && item->entry && !item->oversized) {
		audit.spool_in_use = true;
		if (!item->spooled && spool_add(sandboxd.spool, item->entry, &err) < 0) {
			error_wrap(&err, "the record %s is lost", json_text(item->entry));
			error_print(&err);
		}
	}
	if (item->done)
		item->done(item->context, item->deadline ? failure : NULL);
	json_object_put(item->entry);
	free(item->spooled);
	free(item);
}

static void start_batch(uv_timer_t *timer);

static void end_batch(const struct error *failure)
{
	struct items again = STAILQ_HEAD_INITIALIZER(again);
	struct item *item;

	while ((item = STAILQ_FIRST(&audit.writing))) {
		STAILQ_REMOVE_HEAD(&audit.writing, next);
		if (failure && !audit.damage.code && item->deadline > uv_now(uv_default_loop()))
			STAILQ_INSERT_TAIL(&again, item, next);
		else
			conclude(item, failure);
	}
	STAILQ_CONCAT(&again, &audit.waiting);
	STAILQ_CONCAT(&audit.waiting, &again);
	buf_free(&audit.batch);

	if (!failure && audit.spool_in_use)
		audit_drain_spool();
	if (!STAILQ_EMPTY(&audit.waiting))
		uv_timer_start(&audit.timer, start_batch, failure ? RETRY_MS : 0, 0);
	else if (audit.idle)
		audit.idle();
}

static void on_committed(int result)
{
	struct error err;

	if (result == 0) {
		audit.durable.size += audit.batch.length;
		audit.durable.head = audit.batch_head;
		end_batch(NULL);
		return;
	}
	errno = -result;
	error_sys(&err, "the audit log cannot take the record");
	error_hint(&err, "nothing starts unrecorded: check the disk that holds %s",
		   audit.durable.path);
	if (ftruncate(audit.fd, (off_t)audit.durable.size) < 0)
		audit.damage = err;
	end_batch(&err);
}

static void start_batch(uv_timer_t *timer UNUSED)
{
	struct item *item;

	if (audit.batch.length > 0 || STAILQ_EMPTY(&audit.waiting))
		return;
	STAILQ_CONCAT(&audit.writing, &audit.waiting);
	if (audit.damage.code) {
		end_batch(&audit.damage);
		return;
	}
	audit.batch_head = audit.durable.head;
	STAILQ_FOREACH(item, &audit.writing, next)
	item->oversized =
		item->entry && !chain_append(&audit.batch_head, item->entry, &audit.batch);
	if (audit.batch.length == 0)
		end_batch(NULL);
	else
		commit_start(audit.fd, &audit.batch, (off_t)audit.durable.size, on_committed);
}

static struct item *submit(json_object *entry, audit_done *done, void *context)
{
	struct item *item = xcalloc(1, sizeof *item);

	*item = (struct item){ entry, done, context };
	STAILQ_INSERT_TAIL(&audit.waiting, item, next);
	uv_timer_start(&audit.timer, start_batch, 0, 0);
	return item;
}

void audit_before(json_object *entry, audit_done *done, void *context)
{
	submit(entry, done, context)->deadline = uv_now(uv_default_loop()) + PATIENCE_MS;
}

void audit_after(json_object *entry, audit_done *done, void *context)
{
	submit(entry, done, context);
}

static bool is_queued(const char *spooled)
{
	const struct items *queues[] = { &audit.waiting, &audit.writing };
	const struct item *item;

	for (size_t i = 0; i < ARRAY_LEN(queues); i++)
		STAILQ_FOREACH(item, queues[i], next)
	if (item->spooled && streq(item->spooled, spooled))
		return true;
	return false;
}

static int is_spool_file(const struct dirent *entry)
{
	return streq(strrchr(entry->d_name, '.') ?: "", ".json");
}

void audit_drain_spool(void)
{
	autofree struct dirent **names = NULL;
	int count = scandirat(sandboxd.spool, ".", &names, is_spool_file, alphasort);

	audit.spool_in_use = false;
	for (int i = 0; i < count; i++) {
		autofree struct dirent *name = names[i];
		autojson json_object *stored = NULL;
		struct error err;

		if (is_queued(name->d_name))
			continue;
		if (json_load_versioned(sandboxd.spool, name->d_name, CHAIN_MAX_LINE, SPOOL_VERSION,
					&stored, &err) < 0) {
			error_print(&err);
			continue;
		}

		json_object *entry = json_get(stored, "entry");
		if (!json_get(entry, "kind"))
			continue;
		json_set_string(entry, "happened", json_get_string(stored, "happened", NULL));
		submit(json_object_get(entry), NULL, NULL)->spooled = xstrdup(name->d_name);
	}
}

void audit_when_idle(void (*idle)(void))
{
	audit.idle = idle;
	if (STAILQ_EMPTY(&audit.waiting) && STAILQ_EMPTY(&audit.writing))
		idle();
}

static void note_cut(uint64_t bytes)
{
	json_object *entry = audit_entry("log.repair", NULL, NULL);

	json_set_int(json_set_object(entry, "host"), "unfinished_bytes", (int64_t)bytes);
	audit_after(entry, NULL, NULL);
}

/* A line without its newline was being written when the daemon died, and was never acknowledged.
 * -EAGAIN if the window is too small to tell. */
static int find_head(uint64_t size, size_t window, struct error *err)
{
	autofree char *tail = xcalloc(window, 1);
	char prev[65];

	if (pread(audit.fd, tail, window, (off_t)(size - window)) != (ssize_t)window)
		return error_sys(err, "cannot read %s", audit.durable.path);

	const char *end = memrchr(tail, '\n', window);
	const char *before = end ? memrchr(tail, '\n', end - tail) : NULL;
	const char *line = before ? before + 1 : tail;
	size_t unfinished = end ? (size_t)(tail + window - end - 1) : window;

	if (!before && window < MIN(size, 2 * CHAIN_MAX_LINE))
		return -EAGAIN;
	audit.durable.size = size;
	if (end ? !chain_read(line, end - line, &audit.durable.head, prev) : window < size) {
		error_set(&audit.damage, EBADMSG,
			  "the last record in %s is damaged, so none can follow it",
			  audit.durable.path);
		error_hint(&audit.damage,
			   "see: sandboxctl audit verify; to start a new log, move the file away "
			   "and run: sandboxctl shutdown");
		return 0;
	}
	audit.durable.size -= unfinished;
	if (unfinished && ftruncate(audit.fd, (off_t)audit.durable.size) < 0)
		return error_sys(err, "cannot repair %s", audit.durable.path);
	if (unfinished)
		note_cut(unfinished);
	return 0;
}

int audit_open(struct error *err)
{
	autoclose int folder = file_make_folder(sandboxd.state, "audit", 0700, err);
	struct stat status;

	if (folder < 0)
		return folder;
	audit.durable.path = xasprintf("%s/audit/" LOG_FILE, sandboxd.home.state);
	audit.durable.head = chain_start();
	audit.fd = openat(folder, LOG_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (audit.fd < 0 || fstat(audit.fd, &status) < 0 ||
	    (status.st_size == 0 && (fsync(folder) < 0 || fsync(sandboxd.state) < 0)))
		return error_sys(err, "cannot open %s", audit.durable.path);

	uv_timer_init(uv_default_loop(), &audit.timer);
	uint64_t size = status.st_size;
	int result = find_head(size, MIN(size, USUAL_TAIL), err);
	if (result == -EAGAIN)
		result = find_head(size, MIN(size, 2 * CHAIN_MAX_LINE), err);
	if (result < 0)
		return result;
	audit_drain_spool();
	return 0;
}
