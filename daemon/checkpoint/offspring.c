#include "daemon/checkpoint/offspring.h"

#include "common/handover.h"
#include "common/units.h"
#include "daemon/checkpoint/files.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/checkpoint/retain.h"
#include "daemon/checkpoint/take.h"
#include "daemon/daemon.h"
#include "daemon/node.h"
#include "daemon/sandbox/launch.h"
#include "daemon/sandbox/workspace.h"
#include "images/store.h"
#include "policy/ceiling.h"
#include "policy/grant.h"

/* Those of an image store, which a workspace's snapshot is. */
static const char *const workspace_folders[] = { WORKSPACE_SNAPSHOT "/names/",
						 WORKSPACE_SNAPSHOT "/blobs/",
						 WORKSPACE_SNAPSHOT "/stamps/" };

struct sandbox *offspring_reserve(struct request *request)
{
	const char *name = json_get_string(request->body, "name", NULL);
	struct error err;

	if (name &&
	    (plan_check_name(name, &err) < 0 || launch_check_name_is_free(name, &err) < 0)) {
		request_fail(request, &err);
		return NULL;
	}

	struct sandbox *child = sandbox_add(NULL);
	autofree char *made_up = xasprintf("fork-%.6s", child->id);
	child->plan.name = xstrdup(name ?: sandbox_find(made_up) ? child->id : made_up);
	request->body = request->body ?: json_object_new_object();
	json_set_string(request->body, "name", child->plan.name);
	child->busy = true;
	return child;
}

int offspring_settle(const struct sandbox *child, json_object *body, json_object *plan,
		     json_object *facts, struct error *err)
{
	static const char *const inherited[] = { "digests", "workspace", "stop_signal" };
	autojson json_object *own = json_object_new_object();
	CLEANUP(plan_free) struct plan parsed = { 0 };
	struct ceilings changes = { 0 };
	struct digest image;

	json_copy(plan, body, "name");
	json_copy(plan, body, "labels");
	/* A volume serves one sandbox at a time. */
	if (json_object_is_type(json_get(plan, "policy"), json_type_object))
		json_object_object_del(json_get(plan, "policy"), "volumes");
	if (plan_from_json(plan, &parsed, err) < 0 || ceilings_from_json(body, &changes, err) < 0)
		return -err->code;
	ceilings_merge(&parsed.policy.ceilings, &changes);
	if (!parsed.keep || !parsed.image || parsed.policy.volume_count > 0 ||
	    !digest_parse(step_get(json_get(facts, "digests"), "image"), &image))
		return error_set(err, EBADMSG, "the checkpoint is of no sandbox that can be kept");
	if (store_hold(sandboxd.store, &image, child->id, err) < 0) {
		if (err->code != ENOENT)
			return -err->code;
		error_set(err, ENOENT, "its image, %.200s, is not here", parsed.image);
		return error_hint(err, "import or pull the one whose digest is %s", image.text);
	}
	for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
		json_copy(own, facts, inherited[i]);
	json_set_string(own, "created", units_now().text);
	return sandbox_save(child->folder, &parsed, own, err);
}

char **offspring_list_workspace(const char *folder)
{
	autoclose int top = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char **paths = NULL;

	for (size_t i = 0; i < ARRAY_LEN(workspace_folders); i++) {
		autodir DIR *listing = file_list(top, workspace_folders[i]);

		for (const struct dirent *entry; listing && (entry = file_next(listing));)
			strv_addf(&paths, "%s%s", workspace_folders[i], entry->d_name);
	}
	return paths;
}

int offspring_make_room(const char *folder, const char *path, struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(workspace_folders); i++) {
		const char *name = after_prefix(path, workspace_folders[i]);

		if (!name || !*name || *name == '.' || strchr(name, '/'))
			continue;

		autofree char *whole = xasprintf("%s/%s", folder, workspace_folders[i]);
		autoclose int made = file_make_folder(AT_FDCWD, whole, 0700, err);
		return MIN(made, 0);
	}
	return error_set(err, EBADMSG, "%.200s is no part of a workspace", path);
}

/* Forks */

struct fork {
	struct sandbox *child;
	json_object *secrets;
	bool taken; /* its checkpoint is new */
};

static int share_workspace(const char *from, const char *to, struct error *err)
{
	autostrv char **paths = offspring_list_workspace(from);

	STRV_FOREACH(path, paths) {
		autofree char *source = xasprintf("%s/%s", from, *path);
		autofree char *copy = xasprintf("%s/%s", to, *path);

		if (offspring_make_room(to, *path, err) < 0)
			return -err->code;
		if (link(source, copy) < 0 || file_sync_parent(AT_FDCWD, copy) < 0)
			return error_sys(err, "cannot link %s", source);
	}
	return 0;
}

static int share_checkpoints(const struct task *task, const struct sandbox *child,
			     struct error *err)
{
	autojson json_object *chain = tree_chain(&task->tree, task->step);
	autotree struct tree tree = { 0 };

	if (tree_open(child->id, child->folder, &tree, err) < 0)
		return -err->code;
	tree.serial = task->tree.serial;
	JSON_FOREACH(step, chain) {
		if (files_share(&task->tree, step.value, &tree, err) < 0)
			return -err->code;
		json_object_array_add(tree.steps, json_object_get(step.value));
	}
	return tree_save(&tree, err);
}

/* Those of this moment, not the checkpoint's. Two sandboxes cannot listen on one port. */
static int share_grants(const struct task *task, int folder, struct fork *fork, struct error *err)
{
	autojson json_object *stored = NULL, *reply = NULL;
	autojson json_object *kept = json_object_new_array();
	bool has_secrets = false;

	if (handover_load_grants(task->folder, &stored, err) < 0)
		return -err->code;
	JSON_FOREACH(entry, stored) {
		autogrant struct grant grant = { 0 };

		if (grant_from_json(entry.value, NULL, &grant, err) < 0)
			return -err->code;
		has_secrets |= grant.kind == GRANT_SECRET;
		if (grant.kind != GRANT_PUBLISH)
			json_object_array_add(kept, json_object_get(entry.value));
	}
	if (has_secrets && task->running &&
	    task_ask_shim(task, message_new("secrets"), NULL, 0, &reply, err) < 0 &&
	    err->code != ESRCH)
		return -err->code;
	fork->secrets = json_object_get(json_get(reply, "secrets"));
	return json_length(kept) > 0 ? handover_save_grants(folder, take(kept), err) : 0;
}

static int check_fork(struct task *task, struct error *err)
{
	const char *tag = json_get_string(task->request->body, "tag", NULL);
	struct fork *fork = task->context;
	struct node_checkpoints limits;

	if (node_load_checkpoints(&limits, err) < 0 ||
	    retain_check_room(&task->tree, &limits, true, err) < 0)
		return -err->code;
	if (tag)
		return tree_find_tag(&task->tree, tag, &task->step, err);
	if (!task->running) {
		error_set(err, ESRCH, "it is not running");
		return error_hint(err, "name one of its checkpoints: %s@TAG", task->name);
	}
	fork->taken = true;
	return take_checkpoint(task, "", 0, err);
}

static int make_fork(struct task *task, struct error *err)
{
	struct fork *fork = task->context;
	const struct sandbox *child = fork->child;
	autojson json_object *plan = plan_to_json(&task->plan);

	if (fork->taken && tree_save(&task->tree, err) < 0)
		return -err->code;
	task->on_record = false;

	autoclose int folder = file_make_folder(AT_FDCWD, child->folder, 0700, err);
	if (folder < 0 || share_checkpoints(task, child, err) < 0 ||
	    share_workspace(task->folder, child->folder, err) < 0 ||
	    share_grants(task, folder, fork, err) < 0)
		return -err->code;
	return offspring_settle(child, task->request->body, plan, task->facts, err);
}

static void undo_fork(struct task *task)
{
	struct error err;

	sandbox_remove_files(((struct fork *)task->context)->child->id, &err);
}

static void launch_fork(struct task *task, struct sandbox *parent, const struct error *err)
{
	autofree struct fork *fork = task->context;

	if (err) {
		json_object_put(fork->secrets);
		request_fail(task->request, err);
		sandbox_free(fork->child);
	} else {
		json_object *from = json_object_new_object();

		json_set_string(from, "sandbox", task->id);
		json_set_string(from, "name", task->name);
		json_set_string(from, "tag", json_get_string(task->step, "tag", NULL));
		json_set_string(from, "id", step_get(task->step, "id"));
		launch_restored(task->request, fork->child, from, fork->secrets);
	}
	if (parent)
		sandbox_resume(parent);
}

void offspring_fork(struct request *request, struct sandbox *parent)
{
	static const struct task_steps steps = { "fork", check_fork, make_fork, launch_fork,
						 undo_fork };
	struct sandbox *child = offspring_reserve(request);

	if (!child)
		return;

	struct fork *fork = xcalloc(1, sizeof *fork);
	fork->child = child;
	task_start(request, parent, &steps, fork);
}
