/* Routes that change a sandbox's ceilings: admit, record, and only then tell its shim. */
#include "common/channel.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/ledger.h"
#include "daemon/node.h"
#include "daemon/sandbox/shim.h"

struct update {
	struct work work;
	struct request *request;
	char id[PLAN_ID_LENGTH + 1];
	char *folder;
	bool running;
	struct ceilings before, changes;
	struct plan plan; /* the worker's own copy, with the changes */
	json_object *facts;
	json_object *result;
	bool applied;
};

static json_object *to_json(const struct ceilings *ceilings)
{
	json_object *object = json_object_new_object();

	ceilings_to_json(ceilings, object);
	return object;
}

static void finish(struct work *work, const struct error *err)
{
	autofree struct update *update = container_of(work, struct update, work);
	struct sandbox *sandbox = sandbox_find(update->id);

	if (sandbox && update->applied)
		sandbox->plan.policy.ceilings = update->plan.policy.ceilings;
	json_set(update->result, "ceilings", to_json(&update->plan.policy.ceilings));
	if (err)
		request_fail(update->request, err);
	else
		request_reply(update->request, 200, take(update->result));
	json_object_put(update->result);
	json_object_put(update->facts);
	plan_free(&update->plan);
	free(update->folder);
	if (sandbox)
		sandbox_resume(sandbox);
}

static int ask_shim(struct update *update, bool check, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message reply = { 0 };
	json_object *message = message_new("update");

	json_set(message, "ceilings", to_json(&update->changes));
	json_set_bool(message, "check", check);
	int result = channel_call(update->folder, message, &channel, &reply, err);
	json_copy(update->result, reply.body, "notes");
	return result == -ESRCH ? error_set(err, ESRCH, "%s is not running", update->plan.name)
				: result;
}

static int apply(struct work *work, struct error *err)
{
	struct update *update = container_of(work, struct update, work);

	if (update->running && ask_shim(update, false, err) < 0)
		return -err->code;

	int result = sandbox_save(update->folder, &update->plan, update->facts, err);
	update->applied = update->running || result == 0;
	return result < 0 && update->running
		       ? error_wrap(err, "the new ceilings hold, but only until the next start")
		       : result;
}

static int admit(struct work *work, struct error *err)
{
	struct update *update = container_of(work, struct update, work);
	struct ceilings *ceilings = &update->plan.policy.ceilings;
	autonode struct node_policy *node = NULL;
	struct plan_size size;

	if (sandbox_load(update->folder, &update->plan, &update->facts, err) < 0 ||
	    node_load(&node, err) < 0)
		return -err->code;
	plan_fit_in_pod(&update->plan, &update->changes, json_get_bool(update->facts, "emulated"));
	if (policy_admit_update(node, &update->plan.policy, &update->changes, err) < 0)
		return -err->code;
	*ceilings = update->before;
	ceilings_merge(ceilings, &update->changes);
	if (ceilings->disk != update->before.disk) {
		error_set(err, ENOTSUP, "cannot change disk: a scratch disk keeps its first size");
		return error_hint(err, "create another sandbox with the --disk that you need");
	}
	if (plan_size_machine(ceilings, json_get_bool(update->facts, "emulated"), &size, err) < 0)
		return -err->code;
	if (!update->running)
		return 0;

	const struct claim claim = ledger_claim(&update->plan);
	return ask_shim(update, true, err) ?: ledger_raise(update->id, &claim, err);
}

static void on_recorded(void *context, const struct error *err)
{
	struct update *update = context;

	if (err)
		finish(&update->work, err);
	else
		worker_start(&update->work, apply, finish);
}

static void on_admitted(struct work *work, const struct error *err)
{
	struct update *update = container_of(work, struct update, work);

	if (err && err->code != EPERM) {
		finish(work, err);
		return;
	}

	json_object *entry = audit_entry(err ? "refusal" : "update", update->id, update->plan.name);
	json_object *host = json_set_object(entry, "host");
	json_set(host, "ceilings", to_json(&update->changes));
	json_set(host, "by", channel_peer(update->request->fd));
	if (!err) {
		audit_before(entry, on_recorded, update);
		return;
	}
	json_set(host, "error", json_from_error(err));
	audit_after(entry, NULL, NULL);
	finish(work, err);
}

static int read_changes(json_object *body, struct ceilings *changes, struct error *err)
{
	if (json_check_keys(body, node_ceiling_keys, JSON_REFUSE_UNKNOWN, err) < 0 ||
	    ceilings_from_json(body, changes, err) < 0)
		return -err->code;
	if (memcmp(changes, &(struct ceilings){ 0 }, sizeof *changes) != 0)
		return 0;
	error_set(err, EINVAL, "an update needs a ceiling to change");
	return error_hint(err, "see: sandboxctl update --help");
}

void api_update_sandbox(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	struct ceilings changes = { 0 };
	struct error err;

	if (!sandbox || sandbox_defer(sandbox, request, api_update_sandbox))
		return;
	if (read_changes(request->body, &changes, &err) < 0) {
		request_fail(request, &err);
		return;
	}

	struct update *update = xcalloc(1, sizeof *update);
	*update = (struct update){
		.request = request,
		.folder = xstrdup(sandbox->folder),
		.running = sandbox->shim != NULL,
		.before = sandbox->plan.policy.ceilings,
		.changes = changes,
		.result = json_object_new_object(),
	};
	memcpy(update->id, sandbox->id, sizeof update->id);
	json_set_array(update->result, "notes");
	sandbox->busy = true;
	worker_start(&update->work, admit, on_admitted);
}

static int check_lease(const struct sandbox *sandbox, struct error *err)
{
	if (!sandbox->shim)
		return sandbox_check_running(sandbox, err);
	if (sandbox->plan.policy.ceilings.lease_ms)
		return 0;
	error_set(err, EINVAL, "%s has no lease", sandbox->plan.name);
	return error_hint(err, "give it one: sandboxctl update %s --lease 5m", sandbox->plan.name);
}

void api_renew_lease(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (!sandbox)
		return;
	if (check_lease(sandbox, &err) < 0) {
		request_fail(request, &err);
		return;
	}

	json_object *body = json_object_new_object();
	json_set_int(body, "lease_left_ms", (int64_t)sandbox->plan.policy.ceilings.lease_ms);
	shim_send(sandbox, message_new("renew"), NULL, 0);
	request_reply(request, 200, body);
}
