#include "daemon/api/routes.h"

#include "common/client.h"

#define JSON .body = BODY_JSON
#define LAUNCH "wait pull"
#define OUTPUT "stream? encoding max_output"
#define CHOICE "label* status"
#define LOGS "from raw"
#define FILE_ACCESS "path user timeout"

static const struct route routes[] = {
	{ "GET", "/v1", api_list_routes },
	{ "GET", "/v1/node", api_describe_node },
	{ "POST", "/v1/shutdown", api_shut_down },
	{ "GET", "/v1/audit", api_read_audit,
	  .query = "sandbox kind since until after through cursor follow?" },
	{ "GET", "/v1/events", api_follow_events, .query = "sandbox kind since after" },
	{ "GET", "/v1/audit/head", api_sign_audit, .query = "first" },
	{ "GET", "/v1/audit/key", api_read_audit_key },
	{ "GET", "/v1/audit/forwarding", api_describe_forwarding },
	{ "GET", "/v1/audit/verification", api_verify_audit },
	{ "POST", "/v1/audit/verification", api_verify_audit, JSON },

	{ "POST", "/v1/policy/check", api_check_policy, JSON },
	{ "POST", "/v1/policy/explain", api_explain_policy, JSON },
	{ "GET", "/v1/policy/suggestions/*", api_suggest_policy },

	{ "GET", "/v1/volumes", api_list_volumes },
	{ "DELETE", "/v1/volumes/*", api_remove_volume },

	{ "GET", "/v1/images", api_list_images },
	{ "POST", "/v1/images", api_import_image, SESSION_OPTIONAL, JSON },
	{ "POST", "/v1/images/pull", api_pull_image, SESSION_OPTIONAL, JSON },
	{ "POST", "/v1/images/build", api_build_image, SESSION_OPTIONAL, JSON },
	{ "POST", "/v1/images/export", api_export_image, SESSION_OPTIONAL, JSON },
	{ "POST", "/v1/images/verify", api_verify_images, JSON },
	{ "POST", "/v1/images/prune", api_prune_images, JSON },
	{ "GET", "/v1/images/**", api_inspect_image },
	{ "DELETE", "/v1/images/**", api_remove_image },

	{ "POST", "/v1/runs", api_run, SESSION_OPTIONAL, LAUNCH " " OUTPUT, JSON },
	{ "GET", "/v1/sandboxes", api_list_sandboxes, .query = CHOICE },
	{ "DELETE", "/v1/sandboxes", api_remove_sandboxes, .query = CHOICE " all? force?" },
	{ "POST", "/v1/sandboxes", api_create_sandbox, SESSION_OPTIONAL, LAUNCH, JSON },
	{ "PUT", "/v1/sandboxes/*", api_ensure_sandbox, SESSION_OPTIONAL, LAUNCH, JSON },
	{ "GET", "/v1/sandboxes/*", api_inspect_sandbox },
	{ "DELETE", "/v1/sandboxes/*", api_remove_sandbox, .query = "force?" },
	{ "POST", "/v1/sandboxes/*/exec", api_exec, SESSION_OPTIONAL, OUTPUT, JSON },
	{ "POST", "/v1/sandboxes/*/attach", api_attach, SESSION_REQUIRED },
	{ "GET", "/v1/sandboxes/*/logs", api_read_logs, .query = LOGS },
	{ "POST", "/v1/sandboxes/*/stop", api_stop_sandbox, JSON },
	{ "POST", "/v1/sandboxes/*/start", api_start_sandbox, SESSION_OPTIONAL, "wait" },

	{ "POST", "/v1/sandboxes/*/execs", api_start_exec, JSON },
	{ "GET", "/v1/sandboxes/*/execs", api_inspect_execs },
	{ "GET", "/v1/sandboxes/*/execs/*", api_inspect_execs, .query = "wait" },
	{ "GET", "/v1/sandboxes/*/execs/*/logs", api_read_exec_logs, .query = LOGS },
	{ "POST", "/v1/sandboxes/*/execs/*/kill", api_kill_exec, .query = "wait", JSON },
	{ "GET", "/v1/sandboxes/*/file", api_read_file, .query = FILE_ACCESS " offset length" },
	{ "PUT", "/v1/sandboxes/*/file", api_write_file, .query = FILE_ACCESS " mode",
	  .body = BODY_BYTES },

	{ "POST", "/v1/sandboxes/*/update", api_update_sandbox, JSON },
	{ "POST", "/v1/sandboxes/*/renew", api_renew_lease },
	{ "GET", "/v1/sandboxes/*/stats", api_read_sandbox_stats },
	{ "GET", "/v1/stats", api_read_stats },
	{ "GET", "/v1/metrics", api_read_metrics },

	{ "GET", "/v1/sandboxes/*/grants", api_list_grants },
	{ "POST", "/v1/sandboxes/*/grants", api_grant, JSON },
	{ "POST", "/v1/sandboxes/*/revocations", api_revoke, JSON },

	{ "GET", "/v1/sandboxes/*/checkpoints", api_list_checkpoints },
	{ "POST", "/v1/sandboxes/*/checkpoints", api_checkpoint, SESSION_OPTIONAL, JSON },
	{ "DELETE", "/v1/sandboxes/*/checkpoints/*", api_remove_checkpoint },
	{ "POST", "/v1/sandboxes/*/rollback", api_roll_back, SESSION_OPTIONAL, "wait", JSON },
	{ "POST", "/v1/sandboxes/*/fork", api_fork, SESSION_OPTIONAL, "wait", JSON },
	{ "POST", "/v1/sandboxes/*/export", api_export_checkpoint, SESSION_OPTIONAL, JSON },
	{ "POST", "/v1/sandboxes/*/save", api_save_container, JSON },
	{ "POST", "/v1/checkpoints/import", api_import_checkpoint, SESSION_OPTIONAL, "wait", JSON },

	{ "GET", "/v1/sandboxes/*/changes", api_count_changes },
	{ "POST", "/v1/sandboxes/*/diff", api_diff, JSON },
	{ "POST", "/v1/sandboxes/*/apply", api_apply, JSON },
	{ "POST", "/v1/sandboxes/*/undo", api_undo },
};

struct part {
	const char *start;
	size_t length;
};

static bool matches(const char *pattern, const char *path, struct part open[2])
{
	for (size_t count = 0; *pattern; pattern++) {
		if (*pattern != '*') {
			if (*pattern != *path++)
				return false;
			continue;
		}
		const bool rest = pattern[1] == '*';
		const size_t length = strcspn(path, rest ? "" : "/");

		if (length == 0 || count == 2)
			return false;
		open[count++] = (struct part){ path, length };
		path += length;
		pattern += rest;
	}
	return !*path;
}

static char *copy_part(struct part part)
{
	return part.start ? xstrndup(part.start, part.length) : NULL;
}

void api_list_routes(struct request *request)
{
	static const char *const sessions[] = { "never", "optional", "required" };
	static const char *const bodies[] = { "none", "json", "bytes" };
	json_object *body = json_object_new_object();
	json_object *list = json_set_array(body, "routes");

	for (const struct route *row = routes; row < routes + ARRAY_LEN(routes); row++) {
		autofree char *names = xstrdup(row->query ?: "");
		json_object *route = json_object_new_object();

		json_set_string(route, "method", row->method);
		json_set_string(route, "path", row->path);
		json_set_string(route, "session", sessions[row->session]);
		json_set_string(route, "body", bodies[row->body]);

		json_object *query = json_set_array(route, "query");
		for (char *rest = names, *name; (name = strsep(&rest, "?* "));)
			if (*name)
				json_object_array_add(query, json_object_new_string(name));
		json_object_array_add(list, route);
	}
	request_reply(request, 200, body);
}

char *routes_list_methods(const char *path)
{
	struct buf methods = { 0 };

	for (const struct route *row = routes; row < routes + ARRAY_LEN(routes); row++)
		if (matches(row->path, path, (struct part[2]){ { NULL } }))
			buf_printf(&methods, "%s%s", methods.length ? ", " : "", row->method);
	return buf_take_text(&methods);
}

int routes_find(const char *method, const char *path, bool session, const struct route **route,
		struct request *request, struct error *err)
{
	for (const struct route *row = routes; row < routes + ARRAY_LEN(routes); row++) {
		struct part open[2] = { { NULL } };

		if (!streq(row->method, method) || !matches(row->path, path, open))
			continue;
		if (row->session == (session ? SESSION_NEVER : SESSION_REQUIRED))
			return error_set(err, EINVAL,
					 "%s %s %s \"Upgrade: " CLIENT_SESSION_PROTOCOL "\"",
					 method, row->path, session ? "does not take" : "needs");
		*route = row;
		request->target = copy_part(open[0]);
		request->item = copy_part(open[1]);
		return 0;
	}

	autofree char *methods = routes_list_methods(path);
	if (*methods) {
		error_set(err, EBADRQC, "%.200s does not take %.20s", path, method);
		return error_hint(err, "it takes: %s", methods);
	}
	error_set(err, ENOENT, "there is no route %.200s", path);
	return error_hint(
		err,
		"GET /v1 lists them; after an upgrade, restart the daemon: sandboxctl shutdown");
}
