#include "daemon/api/routes.h"

#include "common/client.h"

static const struct route routes[] = {
	{ "GET", "/v1/node", api_describe_node },
	{ "POST", "/v1/shutdown", api_shut_down },
	{ "GET", "/v1/audit", api_read_audit },
	{ "GET", "/v1/audit/head", api_sign_audit },
	{ "GET", "/v1/audit/key", api_read_audit_key },
	{ "GET", "/v1/audit/forwarding", api_describe_forwarding },
	{ "GET", "/v1/audit/verification", api_verify_audit },
	{ "POST", "/v1/audit/verification", api_verify_audit },

	{ "POST", "/v1/policy/check", api_check_policy },
	{ "POST", "/v1/policy/explain", api_explain_policy },
	{ "GET", "/v1/policy/suggestions/*", api_suggest_policy },

	{ "GET", "/v1/volumes", api_list_volumes },
	{ "DELETE", "/v1/volumes/*", api_remove_volume },

	{ "GET", "/v1/images", api_list_images },
	{ "POST", "/v1/images", api_import_image, SESSION_OPTIONAL },
	{ "POST", "/v1/images/pull", api_pull_image, SESSION_OPTIONAL },
	{ "POST", "/v1/images/build", api_build_image, SESSION_REQUIRED },
	{ "POST", "/v1/images/export", api_export_image, SESSION_OPTIONAL },
	{ "POST", "/v1/images/verify", api_verify_images },
	{ "POST", "/v1/images/prune", api_prune_images },
	{ "GET", "/v1/images/**", api_inspect_image },
	{ "DELETE", "/v1/images/**", api_remove_image },

	{ "POST", "/v1/runs", api_run, SESSION_REQUIRED },
	{ "GET", "/v1/sandboxes", api_list_sandboxes },
	{ "POST", "/v1/sandboxes", api_create_sandbox, SESSION_OPTIONAL },
	{ "GET", "/v1/sandboxes/*", api_inspect_sandbox },
	{ "DELETE", "/v1/sandboxes/*", api_remove_sandbox },
	{ "POST", "/v1/sandboxes/*/exec", api_exec, SESSION_REQUIRED },
	{ "GET", "/v1/sandboxes/*/logs", api_read_logs },
	{ "POST", "/v1/sandboxes/*/stop", api_stop_sandbox },
	{ "POST", "/v1/sandboxes/*/start", api_start_sandbox, SESSION_OPTIONAL },

	{ "POST", "/v1/sandboxes/*/update", api_update_sandbox },
	{ "POST", "/v1/sandboxes/*/renew", api_renew_lease },
	{ "GET", "/v1/sandboxes/*/stats", api_read_sandbox_stats },
	{ "GET", "/v1/stats", api_read_stats },
	{ "GET", "/v1/metrics", api_read_metrics },

	{ "GET", "/v1/sandboxes/*/grants", api_list_grants },
	{ "POST", "/v1/sandboxes/*/grants", api_grant },
	{ "POST", "/v1/sandboxes/*/revocations", api_revoke },

	{ "GET", "/v1/sandboxes/*/changes", api_count_changes },
	{ "POST", "/v1/sandboxes/*/diff", api_diff },
	{ "POST", "/v1/sandboxes/*/apply", api_apply },
	{ "POST", "/v1/sandboxes/*/undo", api_undo },
};

static bool matches(const char *pattern, const char *path, char **target)
{
	size_t fixed = strcspn(pattern, "*");

	if (!pattern[fixed])
		return streq(pattern, path);
	if (strncmp(pattern, path, fixed) != 0)
		return false;

	bool rest = pattern[fixed + 1] == '*';
	size_t length = strcspn(path + fixed, rest ? "" : "/");
	if (length == 0 || (!rest && !streq(pattern + fixed + 1, path + fixed + length)))
		return false;
	*target = xstrndup(path + fixed, length);
	return true;
}

int routes_find(const char *method, const char *path, bool session, const struct route **route,
		char **target, struct error *err)
{
	bool path_known = false;

	for (const struct route *row = routes; row < routes + ARRAY_LEN(routes); row++) {
		autofree char *found = NULL;

		if (!matches(row->path, path, &found))
			continue;
		path_known = true;
		if (!streq(row->method, method))
			continue;
		if (row->session == (session ? SESSION_NEVER : SESSION_REQUIRED))
			return error_set(err, EINVAL,
					 "%s %s %s \"Upgrade: " CLIENT_SESSION_PROTOCOL "\"",
					 method, row->path, session ? "does not take" : "needs");
		*route = row;
		*target = take(found);
		return 0;
	}
	if (path_known)
		return error_set(err, EBADRQC, "%.200s does not take %.20s", path, method);
	error_set(err, ENOENT, "there is no route %.200s", path);
	return error_hint(err, "after an upgrade, restart the daemon: sandboxctl shutdown");
}
