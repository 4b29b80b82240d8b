#include "daemon/checkpoint/relaunch.h"

#include "daemon/checkpoint/portable.h"
#include "daemon/checkpoint/take.h"
#include "daemon/sandbox/launch.h"

struct relaunch {
	struct request *request;
	char *id;
	char *target, *fallback; /* ids of steps; there may be no fallback */
	json_object *secrets;
	struct error failure;
};

static void destroy(struct relaunch *relaunch)
{
	json_object_put(relaunch->secrets);
	free(relaunch->id);
	free(relaunch->target);
	free(relaunch->fallback);
	free(relaunch);
}

static void fail(struct relaunch *relaunch, const struct error *err)
{
	request_fail(relaunch->request, err);
	destroy(relaunch);
}

/* The guest has gone, so this is seen through even if the client goes too. */
static struct request *make_inner(struct relaunch *relaunch, request_answered *answered)
{
	struct request *inner = request_on_behalf(relaunch->request, answered, relaunch);

	inner->target = xstrdup(relaunch->id);
	inner->context = relaunch;
	json_copy(inner->query, relaunch->request->query, "wait");
	return inner;
}

static void launch_step(struct request *inner, struct sandbox *sandbox, const char *step)
{
	const struct relaunch *relaunch = inner->context;
	json_object *from = json_object_new_object(), *secrets = NULL;

	json_set_string(from, "id", step);
	if (relaunch->secrets)
		json_object_deep_copy(relaunch->secrets, &secrets, NULL);
	launch_restored(inner, sandbox, from, secrets);
}

/* Going back */

static void on_back(void *owner, struct answer *answer UNUSED, const struct error *err)
{
	struct relaunch *relaunch = owner;

	error_hint(&relaunch->failure, "%s",
		   err ? "the sandbox is stopped, with the files that it had"
		       : "the sandbox runs on as it was, less its execs and connections");
	fail(relaunch, &relaunch->failure);
}

static void go_back(struct request *inner)
{
	const struct relaunch *relaunch = inner->context;
	struct sandbox *sandbox = sandbox_for_request(inner);
	struct error err;

	if (!sandbox || sandbox_defer(sandbox, inner, go_back))
		return;
	if (relaunch->fallback && !sandbox->shim) {
		launch_step(inner, sandbox, relaunch->fallback);
		return;
	}
	error_set(&err, ESRCH, "there is nothing to go back to");
	request_fail(inner, &err);
}

/* Going forward */

static void on_launched(void *owner, struct answer *answer, const struct error *err)
{
	struct relaunch *relaunch = owner;

	if (err) {
		relaunch->failure = *err;
		go_back(make_inner(relaunch, on_back));
		return;
	}
	request_reply(relaunch->request, 200, take(answer->json));
	destroy(relaunch);
}

static void on_stopped(void *owner, struct answer *answer UNUSED, const struct error *err UNUSED)
{
	struct relaunch *relaunch = owner;
	struct sandbox *sandbox = sandbox_find(relaunch->id);

	if (sandbox && !sandbox->doomed) {
		launch_step(make_inner(relaunch, on_launched), sandbox, relaunch->target);
		return;
	}
	error_set(&relaunch->failure, ENOENT, "the sandbox was removed meanwhile");
	fail(relaunch, &relaunch->failure);
}

/* The sandbox stays busy, so that what is waiting for it finds the new guest. */
static void await_stop(struct task *task, struct sandbox *sandbox, const struct error *err)
{
	struct relaunch *relaunch = task->context;

	if (err) {
		fail(relaunch, err);
		if (sandbox)
			sandbox_resume(sandbox);
	} else if (!sandbox || sandbox->stage == STAGE_STOPPED) {
		on_stopped(relaunch, NULL, NULL);
	} else {
		struct request *inner = make_inner(relaunch, on_stopped);

		LIST_INSERT_HEAD(&sandbox->enders, inner, entry);
	}
}

static int stop_guest(struct task *task, struct error *err)
{
	if (tree_save(&task->tree, err) < 0 ||
	    (task_ask_shim(task, message_new("make_way"), NULL, 0, NULL, err) < 0 &&
	     err->code != ESRCH))
		return -err->code;
	return 0;
}

int relaunch_check(struct task *task, struct error *err)
{
	static const struct task_steps steps = { "roll back", relaunch_check, stop_guest,
						 await_stop };
	struct relaunch *relaunch = xcalloc(1, sizeof *relaunch);
	autojson json_object *reply = NULL, *taken = NULL;

	*relaunch = (struct relaunch){ task->request, xstrdup(task->id),
				       xstrdup(step_get(task->step, "id")) };
	task->steps = &steps;
	task->context = relaunch;
	if (portable_check(&task->tree, task->step, err) < 0 ||
	    task_ask_shim(task, message_new("secrets"), NULL, 0, &reply, err) < 0)
		return -err->code;
	relaunch->secrets = json_object_get(json_get(reply, "secrets"));

	/* With a volume or with no room there is none, which must not keep a bad kernel running. */
	if (take_checkpoint(task, "", 0, err) == 0) {
		relaunch->fallback = xstrdup(step_get(task->step, "id"));
		taken = take(task->entry);
	} else {
		tree_close(&task->tree);
		if (tree_open(task->id, task->folder, &task->tree, err) < 0)
			return -err->code;
	}
	if (tree_find_tag(&task->tree, step_get(task->request->body, "tag"), &task->step, err) < 0)
		return -err->code;
	json_copy(task_record(task, "rollback"), json_get(taken, "host"), "dropped");
	return 0;
}
