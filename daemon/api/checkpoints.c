/* Routes about checkpoints. */
#include "daemon/api/routes.h"
#include "daemon/checkpoint/archive.h"
#include "daemon/checkpoint/folder.h"
#include "daemon/checkpoint/offspring.h"
#include "daemon/checkpoint/portable.h"
#include "daemon/checkpoint/relaunch.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/checkpoint/retain.h"
#include "daemon/checkpoint/take.h"
#include "daemon/sandbox/launch.h"
#include "policy/ceiling.h"

static int check_kind(const struct sandbox *sandbox, struct error *err)
{
	if (sandbox->plan.keep)
		return 0;
	if (sandbox->plan.engine.id) {
		error_set(err, ENOTSUP, "%s is an engine's container", sandbox->plan.name);
		return error_hint(err, "use the engine's own commands for its checkpoints");
	}
	error_set(err, ENOTSUP, "%s is a single run, which has no checkpoints", sandbox->plan.name);
	return error_hint(err, "for a sandbox that can have them, use: sandboxctl create");
}

/* Gives the sandbox if it is free and the request is in order. Otherwise, that is seen to. */
static struct sandbox *admit(struct request *request, const struct json_key *keys,
			     void (*retry)(struct request *request))
{
	struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (!sandbox || sandbox_defer(sandbox, request, retry))
		return NULL;
	if (check_kind(sandbox, &err) == 0 &&
	    (!keys || json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, &err) == 0))
		return sandbox;
	request_fail(request, &err);
	return NULL;
}

static int list(struct task *task, struct error *err UNUSED)
{
	uint64_t total = 0;

	task->result = json_object_new_object();

	json_object *all = json_set_array(task->result, "checkpoints");
	JSON_FOREACH(step, task->tree.steps) {
		total += step_size(step.value);
		if (json_get(step.value, "tag"))
			json_object_array_add(all, step_describe(&task->tree, step.value));
	}
	json_set_int(task->result, "size", (int64_t)total);
	return 0;
}

void api_list_checkpoints(struct request *request)
{
	static const struct task_steps steps = { "list the checkpoints of", list };
	struct sandbox *sandbox = admit(request, NULL, api_list_checkpoints);

	if (sandbox)
		task_start(request, sandbox, &steps, NULL);
}

static int take_one(struct task *task, struct error *err)
{
	json_object *body = task->request->body;
	const char *tag = json_get_string(body, "tag", NULL);

	if (tag && tree_check_tag(tag, err) < 0)
		return -err->code;
	if (!task->running) {
		error_set(err, ESRCH, "it is not running");
		return error_hint(err, "start it: sandboxctl start %s", task->name);
	}
	return take_checkpoint(task, tag,
			       (json_get_bool(body, "replace") ? TAKE_REPLACE : 0) |
				       (json_get_bool(body, "portable") ? TAKE_PORTABLE : 0),
			       err);
}

static int keep(struct task *task, struct error *err)
{
	task->status = 201;
	task->result = step_describe(&task->tree, task->step);
	return tree_save(&task->tree, err);
}

void api_checkpoint(struct request *request)
{
	static const struct json_key keys[] = { { "tag", JSON_STRING },
						{ "replace", JSON_BOOL },
						{ "portable", JSON_BOOL },
						{ NULL } };
	static const struct task_steps steps = { "checkpoint", take_one, keep };
	struct sandbox *sandbox = admit(request, keys, api_checkpoint);

	if (sandbox)
		task_start(request, sandbox, &steps, NULL);
}

/* It is saved at once, and recorded after. */
static int remove_one(struct task *task, struct error *err)
{
	struct snapshot_name base = { "" };
	struct error unmerged;

	if (tree_find_tag(&task->tree, task->request->item, &task->step, err) < 0 ||
	    task_ask_base(task, &base, err) < 0)
		return -err->code;
	task_record(task, "checkpoint.remove");
	json_object_object_del(take(task->step), "tag");
	/* What there is no room to merge waits, and the rest is freed. */
	if (retain_compact(&task->tree, base.text, &unmerged) < 0)
		error_print(&unmerged);
	return tree_save(&task->tree, err);
}

void api_remove_checkpoint(struct request *request)
{
	static const struct task_steps steps = { "remove a checkpoint of", remove_one,
						 .only_takes_away = true };
	struct sandbox *sandbox = admit(request, NULL, api_remove_checkpoint);

	if (sandbox)
		task_start(request, sandbox, &steps, NULL);
}

static int prepare_rollback(struct task *task, struct error *err)
{
	struct snapshot_name base = { "" };
	struct error unknown;

	if (tree_find_tag(&task->tree, step_get(task->request->body, "tag"), &task->step, err) < 0)
		return -err->code;
	if (step_is_portable(task->step))
		return relaunch_check(task, err);
	task_ask_base(task, &base, &unknown);
	if (restore_prepare(&task->tree, task->step, &task->plan.policy.ceilings, base.text,
			    &task->result, err) < 0)
		return -err->code;
	task_record(task, "rollback");
	return 0;
}

static int send_rollback(struct task *task, struct error *err)
{
	json_object *message = message_new("rollback");

	json_set(message, "restore", take(task->result));
	return task_ask_shim(task, message, NULL, 0, NULL, err);
}

static int roll_back(struct task *task, struct error *err)
{
	int result = send_rollback(task, err);

	if (result != -EBUSY)
		return result;
	/* The shim could not patch the disk, and has changed nothing. */
	return restore_prepare(&task->tree, task->step, &task->plan.policy.ceilings, "",
			       &task->result, err)
		       ?: send_rollback(task, err);
}

static void answer_rollback(struct task *task, struct sandbox *sandbox, const struct error *err)
{
	/* It is ending by itself, and can be started from the checkpoint once it has. */
	if (err && err->code == ESRCH && sandbox && !streq(sandbox_status(sandbox), "creating")) {
		sandbox_resume(sandbox);
		sandbox_defer_until_stopped(sandbox, task->request, api_roll_back);
		return;
	}
	if (err)
		request_fail(task->request, err);
	else
		request_reply(task->request, 200, sandbox ? sandbox_describe(sandbox) : NULL);
	if (sandbox)
		sandbox_resume(sandbox);
}

static void undo_rollback(struct task *task)
{
	restore_abandon(task->folder);
}

void api_roll_back(struct request *request)
{
	static const struct json_key keys[] = { { "tag", JSON_STRING, true },
						{ "if_running", JSON_BOOL },
						{ NULL } };
	static const struct task_steps steps = { "roll back", prepare_rollback, roll_back,
						 answer_rollback, undo_rollback };
	struct sandbox *sandbox = admit(request, keys, api_roll_back);

	if (sandbox && sandbox->shim) {
		task_start(request, sandbox, &steps, NULL);
	} else if (sandbox && json_get_bool(request->body, "if_running")) {
		struct error err;

		sandbox_check_running(sandbox, &err);
		request_fail(request, &err);
	} else if (sandbox) {
		json_object *from = json_object_new_object();

		json_set_string(from, "tag", step_get(request->body, "tag"));
		launch_restored(request, sandbox, from, NULL);
	}
}

void api_fork(struct request *request)
{
	static const struct json_key keys[] = { { "name", JSON_STRING },
						{ "tag", JSON_STRING },
						{ "labels", JSON_STRINGS },
						CEILING_KEYS,
						{ NULL } };
	struct sandbox *sandbox = admit(request, keys, api_fork);

	if (sandbox)
		offspring_fork(request, sandbox);
}

void api_export_checkpoint(struct request *request)
{
	static const struct json_key keys[] = { { "tag", JSON_STRING, true },
						{ "destination", JSON_STRING, true },
						{ "passphrase", JSON_STRING, true },
						{ NULL } };
	struct sandbox *sandbox = admit(request, keys, api_export_checkpoint);

	if (sandbox)
		archive_export(request, sandbox);
}

void api_save_container(struct request *request)
{
	static const struct json_key keys[] = { { "folder", JSON_STRING, true }, { NULL } };
	struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (!sandbox || sandbox_defer(sandbox, request, api_save_container))
		return;
	if (!sandbox->plan.engine.id) {
		error_set(&err, ENOTSUP, "%s is not an engine's container", sandbox->plan.name);
		error_hint(&err, "see: sandboxctl checkpoint export --help");
	} else if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, &err) == 0) {
		folder_save(request, sandbox);
		return;
	}
	request_fail(request, &err);
}

void api_import_checkpoint(struct request *request)
{
	static const struct json_key keys[] = { { "name", JSON_STRING, true },
						{ "source", JSON_STRING, true },
						{ "passphrase", JSON_STRING, true },
						{ "labels", JSON_STRINGS },
						CEILING_KEYS,
						{ NULL } };
	struct error err;

	if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, &err) < 0)
		request_fail(request, &err);
	else
		archive_import(request);
}
