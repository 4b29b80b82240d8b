#include "daemon/checkpoint/task.h"

#include <stdio.h>

#include "common/home.h"
#include "daemon/audit/audit.h"

json_object *task_record(struct task *task, const char *kind)
{
	json_object_put(task->entry);
	task->entry = audit_entry(kind, task->id, task->name);

	json_object *host = json_set_object(task->entry, "host");
	if (task->step) {
		autojson json_object *step = step_describe(&task->tree, task->step);
		json_object *copy = json_set_object(host, "checkpoint");

		/* Copies, since the log's thread is not ours. */
		json_set_string(copy, "tag", json_get_string(step, "tag", NULL));
		json_set_string(copy, "id", step_get(step, "id"));
		json_set_string(copy, "kind", step_get(step, "kind"));
		json_set_string(copy, "digest", step_get(step, "digest"));
		json_set_int(copy, "size", json_get_int(step, "size", 0));
	}
	json_set(host, "by", request_peer(task->request));
	return host;
}

json_object *task_message(const struct task *task, const char *op)
{
	json_object *message = message_new(op);

	JSON_FOREACH(step, task->tree.steps)
		if (streq(step_get(step.value, "kind"), KIND_MEMORY))
			json_set_string(message, "stored", step_get(step.value, "id"));
	return message;
}

int task_ask_shim(const struct task *task, json_object *message, const int *fds, size_t count,
		  json_object **reply, struct error *err)
{
	CLEANUP(channel_close)
	struct channel channel = { channel_connect(task->folder, HOME_SHIM_SOCKET) };
	automessage struct message answer = { 0 };
	int copies[CHANNEL_MAX_FDS];

	for (size_t i = 0; i < count; i++)
		copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
	json_set_int(message, "id", 1);
	channel_queue(&channel, message, copies, count);
	if (channel.fd < 0 || channel_drain(&channel, err) < 0 ||
	    channel_receive(&channel, &answer, err) < 0)
		return error_set(err, ESRCH, "it is not running");
	if (message_error(answer.body, err) < 0)
		return -err->code;
	if (reply)
		*reply = take(answer.body);
	return 0;
}

int task_ask_base(const struct task *task, struct snapshot_name *base, struct error *err)
{
	autojson json_object *reply = NULL;
	int result = task->running ? task_ask_shim(task, task_message(task, "checkpoint_base"),
						   NULL, 0, &reply, err)
				   : 0;

	snprintf(base->text, sizeof base->text, "%s", step_get(reply, "base"));
	return result == -ESRCH ? 0 : result;
}

/* The end */

static void conclude(void *context, const struct error *unrecorded UNUSED)
{
	autofree struct task *task = context;
	struct sandbox *sandbox = sandbox_find(task->id);
	const struct error *err = task->failure.code ? &task->failure : NULL;

	if (task->steps->finish) {
		task->steps->finish(task, sandbox, err);
	} else {
		if (err)
			request_fail(task->request, err);
		else
			request_reply(task->request, task->status, take(task->result));
		if (sandbox)
			sandbox_resume(sandbox);
	}
	tree_close(&task->tree);
	plan_free(&task->plan);
	json_object_put(task->facts);
	json_object_put(task->entry);
	json_object_put(task->result);
	free(task->id);
	free(task->name);
	free(task->folder);
}

static void on_given_up(struct work *work, const struct error *err UNUSED)
{
	struct task *task = container_of(work, struct task, work);

	/* Asking for too much, changed bytes, and the undoing of a record are worth a record. */
	if (task->failure.code != EPERM && task->failure.code != EBADMSG && !task->on_record) {
		conclude(task, NULL);
		return;
	}
	json_set(task_record(task, "refusal"), "error", json_from_error(&task->failure));
	audit_after(take(task->entry), conclude, task);
}

static int give_up(struct work *work, struct error *err UNUSED)
{
	struct task *task = container_of(work, struct task, work);

	task->step = NULL;
	tree_close(&task->tree);
	if (task->steps->undo)
		task->steps->undo(task);
	return 0;
}

static void fail(struct task *task, const struct error *err)
{
	task->failure = *err;
	error_wrap(&task->failure, "cannot %s %s", task->steps->doing, task->name);
	worker_start(&task->work, give_up, on_given_up);
}

/* The two halves */

static void on_acted(struct work *work, const struct error *err)
{
	struct task *task = container_of(work, struct task, work);

	if (err)
		fail(task, err);
	else
		conclude(task, NULL);
}

static int act(struct work *work, struct error *err)
{
	struct task *task = container_of(work, struct task, work);

	return task->steps->act(task, err);
}

static void on_recorded(void *context, const struct error *err)
{
	struct task *task = context;

	task->on_record &= !err;
	if (err)
		fail(task, err);
	else if (task->steps->act)
		worker_start(&task->work, act, on_acted);
	else
		conclude(task, NULL);
}

static void on_checked(struct work *work, const struct error *err)
{
	struct task *task = container_of(work, struct task, work);

	if (err || !task->entry) {
		on_recorded(task, err);
		return;
	}
	task->on_record = true;
	(task->steps->only_takes_away ? audit_after : audit_before)(take(task->entry), on_recorded,
								    task);
}

static int check(struct work *work, struct error *err)
{
	struct task *task = container_of(work, struct task, work);

	if ((!task->steps->is_new &&
	     sandbox_load(task->folder, &task->plan, &task->facts, err) < 0) ||
	    tree_open(task->id, task->folder, &task->tree, err) < 0)
		return -err->code;
	return task->steps->check(task, err);
}

void task_start(struct request *request, struct sandbox *sandbox, const struct task_steps *steps,
		void *context)
{
	struct task *task = xcalloc(1, sizeof *task);

	*task = (struct task){ request,
			       steps,
			       context,
			       xstrdup(sandbox->id),
			       xstrdup(sandbox->plan.name),
			       xstrdup(sandbox->folder),
			       .running = sandbox->shim != NULL,
			       .status = 200 };
	sandbox->busy = true;
	worker_start(&task->work, check, on_checked);
}
