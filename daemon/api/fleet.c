/* Routes about many sandboxes at once, chosen by their labels and their status. */
#include "common/strv.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/sandbox.h"

#define REMOVALS_AT_ONCE 16

struct sweep {
	struct request *request;
	json_object *chosen; /* of {"id", "name"} */
	size_t next, under_way;
	bool starting;
	json_object *result;
};

struct removal {
	struct sweep *sweep;
	const char *name;
};

static int check_filters(json_object *query, struct error *err)
{
	static const char *const statuses[] = { "creating", "created", "running",
						"paused",   "stopped", NULL };
	const char *status = json_get_string(query, "status", "running");

	JSON_FOREACH(label, json_get(query, "label"))
		if (strcspn(json_object_get_string(label.value), "=") == 0)
			return error_set(err, EINVAL, "a label must be KEY or KEY=VALUE");
	if (strv_contains((char *const *)statuses, status))
		return 0;
	error_set(err, EINVAL, "there is no status \"%.40s\"", status);
	return error_hint(err, "use creating, created, running, paused or stopped");
}

static bool is_chosen(const struct sandbox *sandbox, json_object *query)
{
	const char *status = sandbox_status(sandbox);

	JSON_FOREACH(label, json_get(query, "label")) {
		const char *wanted = json_object_get_string(label.value);

		if (strchr(wanted, '=') ? !strv_contains(sandbox->plan.labels, wanted)
					: !strv_get_env(sandbox->plan.labels, wanted))
			return false;
	}
	return sandbox->facts && streq(status, json_get_string(query, "status", status));
}

static json_object *choose(json_object *query)
{
	json_object *list = json_object_new_array();

	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		if (is_chosen(sandbox, query))
			json_object_array_add(list, sandbox_summarise(sandbox));
	return list;
}

void api_list_sandboxes(struct request *request)
{
	struct error err;

	if (check_filters(request->query, &err) < 0) {
		request_fail(request, &err);
		return;
	}

	json_object *body = json_object_new_object();
	json_set(body, "sandboxes", choose(request->query));
	request_reply(request, 200, body);
}

static void go_on(struct sweep *sweep);

/* One that went meanwhile is as good as removed. */
static void on_removed(void *context, struct answer *answer UNUSED, const struct error *err)
{
	autofree struct removal *removal = context;
	struct sweep *sweep = removal->sweep;

	if (err && err->code != ENOENT) {
		json_object *failure = json_object_new_object();

		json_set_string(failure, "name", removal->name);
		json_set(failure, "error", json_from_error(err));
		json_object_array_add(json_get(sweep->result, "failed"), failure);
	} else {
		json_object_array_add(json_get(sweep->result, "removed"),
				      json_object_new_string(removal->name));
	}
	sweep->under_way--;
	go_on(sweep);
}

/* By id, since a name may be taken again meanwhile. */
static void remove_one(struct sweep *sweep, json_object *sandbox)
{
	struct removal *removal = xcalloc(1, sizeof *removal);
	struct request *inner = request_inner(sweep->request->fd, on_removed, removal);

	*removal = (struct removal){ sweep, json_get_string(sandbox, "name", "") };
	inner->target = xstrdup(json_get_string(sandbox, "id", ""));
	json_copy(inner->query, sweep->request->query, "force");
	sweep->under_way++;
	request_handle(inner, api_remove_sandbox);
}

static void go_on(struct sweep *sweep)
{
	/* A removal may be answered before it returns. */
	if (sweep->starting)
		return;
	sweep->starting = true;
	while (sweep->under_way < REMOVALS_AT_ONCE && sweep->next < json_length(sweep->chosen))
		remove_one(sweep, json_object_array_get_idx(sweep->chosen, sweep->next++));
	sweep->starting = false;
	if (sweep->under_way > 0)
		return;
	request_reply(sweep->request, 200, sweep->result);
	json_object_put(sweep->chosen);
	free(sweep);
}

static int check_sweep(const struct request *request, struct error *err)
{
	if (json_get(request->query, "label") || json_get(request->query, "status") ||
	    request_flag(request, "all"))
		return check_filters(request->query, err);
	error_set(err, EINVAL, "a removal of many needs \"label\" or \"status\"");
	return error_hint(err, "to remove every sandbox, say so: ?all=1");
}

void api_remove_sandboxes(struct request *request)
{
	struct error err;

	if (check_sweep(request, &err) < 0) {
		request_fail(request, &err);
		return;
	}

	struct sweep *sweep = xcalloc(1, sizeof *sweep);
	*sweep = (struct sweep){ request, choose(request->query),
				 .result = json_object_new_object() };
	json_set_array(sweep->result, "removed");
	json_set_array(sweep->result, "failed");
	go_on(sweep);
}
