/* Routes that create a sandbox, and the pull that a launch may ask for first. */
#include "daemon/api/routes.h"
#include "daemon/sandbox/launch.h"

static void on_pulled(void *context, struct answer *answer UNUSED, const struct error *err)
{
	struct request *request = context;

	json_object_object_del(request->body, "registry");
	if (err)
		request_fail(request, err);
	else
		take(request->retry)(request);
}

static void pull(struct request *request)
{
	struct request *inner = request_inner(request->fd, on_pulled, request);

	inner->body =
		json_object_get(json_get(request->body, "registry")) ?: json_object_new_object();
	json_set_string(inner->body, "name", json_get_string(request->body, "image", ""));
	request_handle(inner, api_pull_image);
}

static void on_looked_up(void *request, struct answer *answer, const struct error *err)
{
	if (err && err->code == ENOENT)
		pull(request);
	else
		on_pulled(request, answer, NULL);
}

bool api_pull_first(struct request *request, void (*retry)(struct request *request))
{
	static const struct json_key keys[] = { { "registry", JSON_OBJECT }, { NULL } };
	autofree char *when = xstrdup(json_get_string(request->query, "pull", "never"));
	const char *image = json_get_string(request->body, "image", NULL);
	struct error err;

	if (streq(when, "never") || !image)
		return false;
	json_object_object_del(request->query, "pull");
	request->retry = retry;
	if (json_check_keys(request->body, keys, JSON_IGNORE_UNKNOWN, &err) < 0) {
		request_fail(request, &err);
	} else if (streq(when, "always")) {
		pull(request);
	} else if (streq(when, "missing")) {
		struct request *inner = request_inner(request->fd, on_looked_up, request);

		inner->target = xstrdup(image);
		request_handle(inner, api_inspect_image);
	} else {
		error_set(&err, EINVAL, "\"pull\" takes missing, always or never");
		request_fail(request, &err);
	}
	return true;
}

void api_create_sandbox(struct request *request)
{
	if (!api_pull_first(request, api_create_sandbox))
		launch_new(request, LAUNCH_DETACHED);
}

static int read_name(struct request *request, struct error *err)
{
	json_object *given = json_get(request->body, "name");

	if (given && !streq(json_get_string(request->body, "name", ""), request->target))
		return error_set(err, EINVAL, "the plan has another name than the path");
	request->body = request->body ?: json_object_new_object();
	json_set_string(request->body, "name", request->target);
	return 0;
}

/* The values of secrets are kept nowhere, and so cannot count. */
static int check_same(const struct sandbox *sandbox, json_object *body, struct error *err)
{
	CLEANUP(plan_free) struct plan plan = { 0 };

	json_object_object_del(body, "secrets");
	json_object_object_del(body, "registry");
	if (plan_from_json(body, &plan, err) < 0)
		return -err->code;
	if (launch_was_asked_for(sandbox, &plan))
		return 0;
	error_set(err, EEXIST, "there is already a sandbox named %s, from another plan", plan.name);
	return error_hint(err, "choose another name, or remove it: sandboxctl rm -f %s", plan.name);
}

void api_ensure_sandbox(struct request *request)
{
	struct sandbox *sandbox = sandbox_find(request->target);
	struct error err;

	if (read_name(request, &err) < 0) {
		request_fail(request, &err);
	} else if (!sandbox) {
		if (!api_pull_first(request, api_ensure_sandbox))
			launch_new(request, LAUNCH_DETACHED);
	} else if (sandbox->starter) {
		sandbox_defer_until_stopped(sandbox, request, api_ensure_sandbox);
	} else if (!sandbox_defer(sandbox, request, api_ensure_sandbox)) {
		if (check_same(sandbox, request->body, &err) < 0)
			request_fail(request, &err);
		else
			request_reply(request, 200, sandbox_describe(sandbox));
	}
}
