#include "daemon/audit/forward.h"

#include <uv.h>

#include "common/helper.h"
#include "daemon/audit/settings.h"
#include "daemon/worker.h"

#define FIRST_PAUSE_MS 1000
#define LONGEST_PAUSE_MS 60000

struct target {
	json_object *settings;
	uint64_t delivered;
	bool behind;       /* there is a head that it has not been sent */
	uint64_t pause_ms; /* not 0 while it is failing */
	struct error failure;
	uv_timer_t timer;

	/* While a job runs. */
	struct work work;
	json_object *request;
	uint64_t offered;
};

static struct target *targets;
static size_t count;
static const char *log_folder;
static struct {
	char *line;
	struct head head;
	struct log_place end;
} latest;
static void (*when_finished)(void);

static void note_progress(void)
{
	for (size_t i = 0; i < count; i++)
		if (targets[i].request && !targets[i].pause_ms)
			return;
	if (when_finished)
		when_finished();
}

static int run_job(struct work *work, struct error *err)
{
	const struct helper helper = { "sandbox-forward", "deliver",
				       container_of(work, struct target, work)->request,
				       .client = -1 };

	return helper_run(&helper, NULL, err);
}

static void deliver(uv_timer_t *timer);

static void on_job_done(struct work *work, const struct error *err)
{
	struct target *target = container_of(work, struct target, work);

	json_free(&target->request);
	if (err) {
		target->failure = *err;
		error_wrap(&target->failure, "cannot forward the audit log to %s",
			   json_get_string(target->settings, "url", ""));
		if (!target->pause_ms)
			error_print(&target->failure);
		target->pause_ms = MIN(MAX(2 * target->pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
		uv_timer_start(&target->timer, deliver, target->pause_ms, 0);
	} else {
		target->delivered = target->offered;
		target->pause_ms = 0;
		if (target->behind)
			deliver(&target->timer);
	}
	note_progress();
}

static void deliver(uv_timer_t *timer)
{
	struct target *target = container_of(timer, struct target, timer);

	/* The worker's request shares nothing with the loop. */
	target->request = json_object_new_object();
	for (const struct json_key *key = audit_target_keys; key->name; key++)
		json_set_string(target->request, key->name,
				json_get_string(target->settings, key->name, NULL));
	json_set_string(target->request, "folder", log_folder);
	json_set_string(target->request, "head", latest.line);
	json_set_int(target->request, "file", (int64_t)latest.end.file);
	json_set_int(target->request, "offset", (int64_t)latest.end.offset);
	target->offered = latest.head.last.seq;
	target->behind = false;
	worker_start(&target->work, run_job, on_job_done);
}

void forward_start(const char *folder, json_object *settings)
{
	log_folder = folder;
	count = json_length(settings);
	targets = xcalloc(count + 1, sizeof *targets);
	JSON_FOREACH(each, settings) {
		targets[each.next - 1].settings = each.value;
		uv_timer_init(uv_default_loop(), &targets[each.next - 1].timer);
	}
}

void forward_offer(const char *line, struct head head, struct log_place end)
{
	free(latest.line);
	latest.line = xstrdup(line);
	latest.head = head;
	latest.end = end;
	for (struct target *target = targets; target < targets + count; target++) {
		target->behind = true;
		if (!target->request && !target->pause_ms)
			deliver(&target->timer);
	}
}

void forward_finish(void (*finished)(void))
{
	when_finished = finished;
	note_progress();
}

uint64_t forward_least_delivered(void)
{
	uint64_t least = UINT64_MAX;

	for (size_t i = 0; i < count; i++)
		if (streq(json_get_string(targets[i].settings, "send", "all"), "all"))
			least = MIN(least, targets[i].delivered);
	return least;
}

json_object *forward_describe(void)
{
	json_object *list = json_object_new_array();

	for (const struct target *target = targets; target < targets + count; target++) {
		json_object *item = json_object_new_object();

		json_copy(item, target->settings, "url");
		json_set_int(item, "delivered", (int64_t)target->delivered);
		json_set(item, "error",
			 target->pause_ms ? json_from_error(&target->failure) : NULL);
		json_object_array_add(list, item);
	}
	return list;
}
