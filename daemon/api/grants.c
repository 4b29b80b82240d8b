/* Routes about the grants of a running sandbox. Its shim holds them; we admit and pass on. */
#include "common/channel.h"
#include "daemon/api/routes.h"
#include "daemon/node.h"
#include "daemon/sandbox/sandbox.h"
#include "policy/grant.h"

static int ask_shim(const struct request *request, json_object *message, const char *member,
		    struct answer *answer, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message reply = { 0 };

	json_set(message, "by", channel_peer(request->fd));
	if (channel_call(request->context, message, &channel, &reply, err) == -ESRCH)
		return error_set(err, ESRCH, "%s is not running", request->target);
	if (!reply.body || message_error(reply.body, err) < 0)
		return -err->code;
	answer->json = json_object_new_object();
	json_copy(answer->json, reply.body, member);
	return 0;
}

static void start(struct request *request, const struct sandbox *sandbox,
		  int (*produce)(const struct request *request, struct answer *answer,
				 struct error *err))
{
	struct error err;

	if (sandbox_check_running(sandbox, &err) < 0)
		request_fail(request, &err);
	else
		request_answer_later(request, xstrdup(sandbox->folder), produce);
}

static int list(const struct request *request, struct answer *answer, struct error *err)
{
	return ask_shim(request, message_new("state"), "grants", answer, err);
}

void api_list_grants(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (sandbox)
		start(request, sandbox, list);
}

static int read_grant(const struct request *request, struct grant *grant, struct error *err)
{
	static const struct json_key keys[] = { { "grant", JSON_ANY, true }, { NULL } };

	return json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, err)
		       ?: grant_from_json(json_get(request->body, "grant"),
					  &(struct path_context){ 0 }, grant, err);
}

static int add(const struct request *request, struct answer *answer, struct error *err)
{
	autogrant struct grant grant = { 0 };

	if (read_grant(request, &grant, err) < 0 || node_admit_grant(&grant, err) < 0)
		return -err->code;

	json_object *message = message_new("grant");
	json_set(message, "grant", grant_to_json(&grant));
	return ask_shim(request, message, "grant", answer, err);
}

/* The shim checks a target against the mounts of the moment. */
static int check_target(const struct sandbox *sandbox, const struct request *request,
			struct error *err)
{
	struct launch_policy disks = sandbox->plan.policy;
	autogrant struct grant grant = { 0 };

	disks.grant_count = 0;
	if (read_grant(request, &grant, err) < 0)
		return -err->code;
	return grant.kind == GRANT_MOUNT ? launch_policy_check_target(&disks, grant.target, err)
					 : 0;
}

void api_grant(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (sandbox && check_target(sandbox, request, &err) < 0)
		request_fail(request, &err);
	else if (sandbox)
		start(request, sandbox, add);
}

static int withdraw(const struct request *request, struct answer *answer, struct error *err)
{
	autogrant struct grant grant = { 0 };

	if (read_grant(request, &grant, err) < 0)
		return -err->code;

	json_object *message = message_new("revoke");
	json_set(message, "grant", grant_to_json(&grant));
	return ask_shim(request, message, "grant", answer, err);
}

void api_revoke(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (sandbox)
		start(request, sandbox, withdraw);
}
