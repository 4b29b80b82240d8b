/* Routes about grants. A running sandbox's shim holds them, and we admit and pass on. */
#include "common/channel.h"
#include "common/handover.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/node.h"
#include "daemon/sandbox/sandbox.h"
#include "policy/secret_value.h"

struct change {
	struct work work;
	struct request *request;
	char *id, *name, *folder;
	bool stopped; /* so its grants are in its folder, and it is kept busy meanwhile */
	bool revoking;
	struct grant grant;
	json_object *result;
	json_object *entry; /* for the audit log, if the shim does not see to that */
};

static void finish(struct work *work, const struct error *err)
{
	autofree struct change *change = container_of(work, struct change, work);
	struct sandbox *sandbox = sandbox_find(change->id);

	if (change->entry)
		audit_after(change->entry, NULL, NULL);
	/* A sandbox that is ending will have the grant again when it starts, unless we wait for
	 * that end. */
	if (err && err->code == ESRCH && change->revoking && sandbox)
		sandbox_defer_until_stopped(sandbox, change->request, api_revoke);
	else if (err)
		request_fail(change->request, err);
	else
		request_reply(change->request, 200, take(change->result));
	json_object_put(change->result);
	grant_free(&change->grant);
	free(change->id);
	free(change->name);
	free(change->folder);
	if (sandbox && change->stopped)
		sandbox_resume(sandbox);
}

/* Takes over the grant. */
static void begin(struct request *request, struct sandbox *sandbox, struct grant grant,
		  int (*run)(struct work *work, struct error *err))
{
	struct change *change = xcalloc(1, sizeof *change);

	*change = (struct change){
		.request = request,
		.id = xstrdup(sandbox->id),
		.name = xstrdup(sandbox->plan.name),
		.folder = xstrdup(sandbox->folder),
		.stopped = !sandbox->shim,
		.grant = grant,
		.result = json_object_new_object(),
	};
	sandbox->busy |= change->stopped;
	worker_start(&change->work, run, finish);
}

/* Nothing that is busy with a running sandbox can hold up a revocation. */
static struct sandbox *find(struct request *request, void (*retry)(struct request *request))
{
	struct sandbox *sandbox = sandbox_for_request(request);

	return sandbox && !sandbox->shim && sandbox_defer(sandbox, request, retry) ? NULL : sandbox;
}

static int read_grant(const struct request *request, struct grant *grant, struct error *err)
{
	static const struct json_key keys[] = { { "grant", JSON_ANY, true },
						{ "secret", JSON_ANY },
						{ NULL } };

	return json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, err)
		       ?: grant_from_json(json_get(request->body, "grant"),
					  &(struct path_context){ 0 }, grant, err);
}

static json_object *describe(const struct change *change, json_object *object)
{
	json_set(object, "grant", grant_to_json(&change->grant));
	json_set(object, "by", channel_peer(change->request->fd));
	return object;
}

static json_object *begin_entry(struct change *change, const char *kind)
{
	change->entry = audit_entry(kind, change->id, change->name);
	return describe(change, json_set_object(change->entry, "host"));
}

static int ask_shim(const struct change *change, json_object *message, const char *member,
		    struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message reply = { 0 };
	int result = channel_call(change->folder, message, &channel, &reply, err);

	json_copy(change->result, reply.body, member);
	return result == -ESRCH ? error_set(err, ESRCH, "%s is not running", change->name) : result;
}

static int list(struct work *work, struct error *err)
{
	const struct change *change = container_of(work, struct change, work);
	json_object *stored;

	if (!change->stopped)
		return ask_shim(change, message_new("state"), "grants", err);
	if (handover_load_grants(change->folder, &stored, err) < 0)
		return -err->code;
	json_set(change->result, "grants", stored);
	return 0;
}

void api_list_grants(struct request *request)
{
	struct sandbox *sandbox = find(request, api_list_grants);

	if (sandbox)
		begin(request, sandbox, (struct grant){ 0 }, list);
}

static int add(struct work *work, struct error *err)
{
	struct change *change = container_of(work, struct change, work);
	int result = node_admit_grant(&change->grant, err);

	if (result == -EPERM)
		json_set(begin_entry(change, "refusal"), "error", json_from_error(err));
	if (result < 0)
		return result;

	json_object *message = describe(change, message_new("grant"));
	json_set_string(message, "secret", json_get_string(change->request->body, "secret", NULL));
	return ask_shim(change, message, "grant", err);
}

/* The shim checks a target against the mounts of the moment. */
static int check_target(const struct sandbox *sandbox, const struct grant *grant, struct error *err)
{
	struct launch_policy disks = sandbox->plan.policy;

	disks.grant_count = 0;
	return grant->kind == GRANT_MOUNT ? launch_policy_check_target(&disks, grant->target, err)
					  : 0;
}

void api_grant(struct request *request)
{
	struct sandbox *sandbox = find(request, api_grant);
	struct grant grant = { 0 };
	struct error err;

	if (!sandbox)
		return;
	if (sandbox_check_running(sandbox, &err) == 0 && read_grant(request, &grant, &err) == 0 &&
	    secret_value_check_json(&grant, json_get(request->body, "secret"), &err) == 0 &&
	    check_target(sandbox, &grant, &err) == 0) {
		begin(request, sandbox, grant, add);
		return;
	}
	grant_free(&grant);
	request_fail(request, &err);
}

static int withdraw_stored(struct change *change, struct error *err)
{
	autoclose int folder = open(change->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	autojson json_object *kept = json_object_new_array();
	autojson json_object *stored = NULL;

	if (handover_load_grants(change->folder, &stored, err) < 0)
		return -err->code;
	JSON_FOREACH(entry, stored) {
		autogrant struct grant grant = { 0 };

		if (grant_from_json(entry.value, &(struct path_context){ 0 }, &grant, err) < 0 ||
		    !grant_matches(&grant, &change->grant))
			json_object_array_add(kept, json_object_get(entry.value));
	}
	if (json_length(kept) == json_length(stored))
		return error_set(err, ENOENT, "%s has no such grant", change->name);

	if (handover_save_grants(folder, take(kept), err) < 0)
		return -err->code;
	json_set_string(begin_entry(change, "revoke"), "reason", "revoked");
	return 0;
}

static int withdraw(struct work *work, struct error *err)
{
	struct change *change = container_of(work, struct change, work);

	change->revoking = true;
	return change->stopped
		       ? withdraw_stored(change, err)
		       : ask_shim(change, describe(change, message_new("revoke")), "grant", err);
}

void api_revoke(struct request *request)
{
	struct sandbox *sandbox = find(request, api_revoke);
	struct grant grant;
	struct error err;

	if (sandbox && read_grant(request, &grant, &err) < 0)
		request_fail(request, &err);
	else if (sandbox)
		begin(request, sandbox, grant, withdraw);
}
