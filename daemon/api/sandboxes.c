/* Routes about sandboxes. */
#include <signal.h>

#include "common/channel.h"
#include "common/units.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/sandbox/end.h"
#include "daemon/sandbox/launch.h"
#include "daemon/sandbox/shim.h"
#include "daemon/sandbox/workspace.h"

#define STOP_TIMEOUT "10s"

void api_inspect_sandbox(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (sandbox)
		request_reply(request, 200, sandbox_describe(sandbox));
}

static void destroy_with_reader(const struct sandbox *sandbox)
{
	for (const struct sandbox *other = sandbox_first(); other; other = sandbox_next(other))
		if (other->shim &&
		    (other == sandbox || streq(other->plan.reads ?: "", sandbox->id)))
			shim_destroy(other);
}

static bool may_hold_changes(const struct sandbox *sandbox)
{
	return sandbox->plan.policy.workspace &&
	       (!json_get_bool(sandbox->exit, "workspace_untouched") ||
		workspace_was_collected(sandbox->folder));
}

void api_remove_sandbox(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	bool force = sandbox && request_flag(request, "force");
	struct error err;

	/* Whatever we have to wait for, a guest cannot make it last. */
	if (force && sandbox->busy)
		destroy_with_reader(sandbox);
	if (force && sandbox->doomed && sandbox->shim) {
		end_remove(sandbox, request);
		return;
	}
	if (!sandbox || sandbox_defer(sandbox, request, api_remove_sandbox))
		return;

	if (!force && sandbox->shim) {
		error_set(&err, EBUSY, "%s is running", sandbox->plan.name);
		error_hint(&err, "stop it first, or kill and remove it: sandboxctl rm -f %s",
			   sandbox->plan.name);
		request_fail(request, &err);
	} else if (!force && may_hold_changes(sandbox)) {
		api_remove_if_unchanged(request);
	} else {
		end_remove(sandbox, request);
	}
}

static void record_stop(const struct sandbox *sandbox, const struct request *request)
{
	json_object *entry = sandbox_audit_entry(sandbox, "stop");

	json_set(json_set_object(entry, "host"), "by", channel_peer(request->fd));
	audit_after(entry, NULL, NULL);
}

static int read_patience(json_object *body, uint64_t *patience_ms, struct error *err)
{
	static const struct json_key keys[] = { { "timeout", JSON_STRING }, { NULL } };

	if (json_check_keys(body, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return error_hint(err, "it takes a \"timeout\" with its unit, such as \"30s\"");
	if (units_parse_duration(json_get_string(body, "timeout", STOP_TIMEOUT), patience_ms, err) <
	    0)
		return error_wrap(err, "timeout");
	return 0;
}

void api_stop_sandbox(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	uint64_t patience_ms;
	struct error err;

	if (!sandbox || (!sandbox->shim && sandbox_defer(sandbox, request, api_stop_sandbox)))
		return;
	if (read_patience(request->body, &patience_ms, &err) < 0) {
		request_fail(request, &err);
	} else if (!sandbox->shim) {
		request_reply(request, 200, sandbox_summarise(sandbox));
	} else {
		json_object *message = message_new("stop");

		json_set_int(message, "number",
			     json_get_int(sandbox->facts, "stop_signal", SIGTERM));
		json_set_int(message, "patience_ms", (int64_t)patience_ms);
		shim_send(sandbox, message, NULL, 0);
		record_stop(sandbox, request);
		LIST_INSERT_HEAD(&sandbox->enders, request, entry);
	}
}

void api_start_sandbox(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (!sandbox || sandbox_defer(sandbox, request, api_start_sandbox))
		return;
	if (sandbox->shim) {
		request_reply(request, 200, sandbox_describe(sandbox));
	} else if (!sandbox->plan.keep) {
		error_set(&err, EINVAL, "%s was a single run, and is kept only for its changes",
			  sandbox->plan.name);
		error_hint(&err, "see them: sandboxctl diff %s", sandbox->plan.name);
		request_fail(request, &err);
	} else {
		launch_again(request, sandbox);
	}
}
