#include "policy/explain.h"

#include "common/strv.h"
#include "common/text.h"
#include "policy/config.h"
#include "policy/decide.h"
#include "policy/rules.h"

static void add_item(json_object *report, const char *kind, const char *request, int result,
		     const struct ruling *ruling)
{
	json_object *item = json_object_new_object();
	autofree char *reason = text_to_utf8(ruling->why.message);
	autofree char *fix = text_to_utf8(ruling->why.hint);

	json_set_string(item, "kind", kind);
	json_set_string(item, "request", request);
	json_set_bool(item, "allowed", result == 0);
	json_set_string(item, "rule", ruling->rule);
	json_set_string(item, "reason", reason);
	json_set_string(item, "fix", *fix ? fix : NULL);
	json_object_array_add(json_get(report, "items"), item);
	if (result < 0)
		json_set_bool(report, "allowed", false);
}

static char *flag_text(const char *name, const char *value)
{
	autofree char *flag = xasprintf("--%s", name);

	return text_command((char *const[]){ flag, (char *)value, NULL });
}

/* Returns the timeout, which also bounds the grants. */
static uint64_t explain_ceilings(json_object *report, const struct node_policy *node,
				 const struct ceilings *asked)
{
	struct ceilings given = *asked;

	node_policy_fill_defaults(node, &given);
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		uint64_t amount = ceiling_get(ceiling, &given);
		autofree char *request =
			amount ? flag_text(ceiling->flag, ceiling->quantity->format(amount).text)
			       : xasprintf("no %s", ceiling->name);
		struct ruling ruling = { 0 };
		int result = admit_ceiling(node, ceiling, amount, &ruling);

		if (result == 0 && ceiling_get(ceiling, asked) == 0) {
			ruling.rule = "defaults";
			admit_allow(&ruling, "it is the node's default");
		}
		add_item(report, "ceiling", request, result, &ruling);
	}
	return given.timeout_ms;
}

static int resolve_source(char **path, path_resolver *resolve, struct ruling *ruling)
{
	char *real = resolve ? resolve(*path) : xstrdup(*path);

	if (!real) {
		ruling->rule = "source";
		error_sys(&ruling->why, "cannot find %s", *path);
		return error_hint(&ruling->why, "create it, or correct the path");
	}
	free(*path);
	*path = real;
	return 0;
}

static void explain_workspace(json_object *report, const struct node_policy *node,
			      const char *workspace, path_resolver *resolve)
{
	autofree char *path = xstrdup(workspace);
	struct ruling ruling = { 0 };
	int result =
		resolve_source(&path, resolve, &ruling) ?: admit_workspace(node, path, &ruling);
	autofree char *request = flag_text("workspace", path);

	add_item(report, "workspace", request, result, &ruling);
}

static void explain_mount(json_object *report, const struct node_policy *node,
			  const struct grant *asked, uint64_t timeout_ms, path_resolver *resolve)
{
	autogrant struct grant grant = grant_copy(asked);
	struct ruling ruling = { 0 };
	int result = resolve_source(&grant.source, resolve, &ruling)
			     ?: admit_grant(node, &grant, timeout_ms, &ruling);
	autofree char *request = grant_to_flags(&grant);

	add_item(report, "mount", request, result, &ruling);
}

/* A rule beside a plain grant looks like a restriction, and is none. */
static void note_idle_rule(const struct grant_set *plain, const struct destination *rule,
			   struct ruling *ruling)
{
	const struct access flow = { GRANT_ALLOW, .host = rule->host.text,
				     .port = rule->ports[0].first };
	struct decision decision = policy_decide(plain, &flow, 0);

	if (decision.allowed && decision.grant < plain->count)
		admit_allow(ruling, "it restricts nothing, as %s allows every request there",
			    plain->grants[decision.grant].name);
}

static void explain_network(json_object *report, const struct node_policy *node,
			    const struct launch_policy *launch, uint64_t timeout_ms)
{
	CLEANUP(grant_set_free) struct grant_set plain = { 0 };
	struct error unused;

	for (size_t i = 0; i < launch->grant_count; i++)
		if (launch->grants[i].kind == GRANT_ALLOW && !launch->grants[i].destinations->path)
			grant_set_add(&plain, &launch->grants[i], 0, &unused);
	for (size_t i = 0; i < launch->grant_count; i++) {
		const struct grant *grant = &launch->grants[i];
		struct ruling ruling = { 0 };

		if (grant->kind == GRANT_MOUNT)
			continue;

		autofree char *request = grant_to_flags(grant);
		int result = admit_grant(node, grant, timeout_ms, &ruling);
		if (result == 0 && grant->kind == GRANT_SECRET) {
			ruling.rule = "secrets";
			result = launch_policy_check_secret(launch, grant, &ruling.why)
					 ?: admit_allow(&ruling, "the launch allows its host");
		} else if (result == 0 && grant->kind == GRANT_ALLOW && grant->destinations->path) {
			note_idle_rule(&plain, grant->destinations, &ruling);
		}
		add_item(report, grant_kind_name(grant->kind), request, result, &ruling);
	}
}

static void explain_volume(json_object *report, const struct volume *volume)
{
	autofree char *value = xasprintf("%s:%s", volume->name, volume->target);
	autofree char *request = flag_text("volume", value);
	struct ruling ruling = { "volumes" };

	admit_allow(&ruling, "sandboxd keeps a volume itself, so it reaches no host path");
	add_item(report, "volume", request, 0, &ruling);
}

json_object *policy_explain(const struct node_policy *node, const struct launch_policy *launch,
			    path_resolver *resolve)
{
	json_object *report = json_object_new_object();

	json_set_bool(report, "allowed", true);
	json_set_array(report, "items");

	uint64_t timeout_ms = explain_ceilings(report, node, &launch->ceilings);
	if (launch->workspace)
		explain_workspace(report, node, launch->workspace, resolve);
	for (size_t i = 0; i < launch->grant_count; i++)
		if (launch->grants[i].kind == GRANT_MOUNT)
			explain_mount(report, node, &launch->grants[i], timeout_ms, resolve);
	explain_network(report, node, launch, timeout_ms);
	for (size_t i = 0; i < launch->volume_count; i++)
		explain_volume(report, &launch->volumes[i]);
	return report;
}

/* A misspelt key counts too, so that its error comes from the right table. */
static size_t count_like(json_object *object, const struct json_key *keys)
{
	json_object_iter entry;
	size_t count = 0;

	json_object_object_foreachC(object, entry) {
		for (const struct json_key *key = keys; key->name; key++)
			count += text_distance(entry.key, key->name) <= 2;
	}
	return count;
}

static bool is_node_policy(const struct policy_check_request *request, json_object *object)
{
	const char *schema = basename(json_get_string(object, "$schema", ""));

	if (request->kind != POLICY_FILE_UNKNOWN)
		return request->kind == POLICY_FILE_NODE;
	if (streq(basename(request->name ?: ""), "node-policy.json") ||
	    after_prefix(schema, "node-policy"))
		return true;
	return !after_prefix(schema, "launch-policy") &&
	       count_like(object, node_keys) > count_like(object, launch_keys);
}

/* A rule that matches nothing is valid, but seldom what was meant. */
static void note_idle_rules(const struct rule_list *list, path_resolver *resolve, char ***notes)
{
	for (size_t i = 0; resolve && i < list->count; i++) {
		const struct core_rule *rule = &list->rules[i];
		autofree char *real = resolve(rule->path);

		if (!real)
			strv_addf(notes, "%s cannot be found; check its spelling", rule->path);
		else if (rule->level != CORE_NONE && !streq(real, rule->path))
			strv_addf(notes, "%s allows nothing, as it has a link in it; write %s",
				  rule->path, real);
	}
}

static void note_missing(const char *path, path_resolver *resolve, char ***notes)
{
	autofree char *real = path && resolve ? resolve(path) : NULL;

	if (path && resolve && !real)
		strv_addf(notes, "%s cannot be found; check its spelling", path);
}

static int check_node(const struct policy_check_request *request, json_object *object,
		      json_object **out, struct error *err)
{
	autonode struct node_policy *node = NULL;
	autostrv char **notes = NULL;

	if (node_policy_from_json(object, request->facts, &node, err) < 0)
		return error_wrap(err, "not a valid node policy");
	*out = json_object_new_object();
	json_set_string(*out, "kind", "node");
	json_set(*out, "policy", node_policy_to_json(node));
	note_idle_rules(&node->denied, request->resolve, &notes);
	note_idle_rules(&node->roots, request->resolve, &notes);
	note_missing(node->network.proxy.credentials_file, request->resolve, &notes);
	STRV_FOREACH(file, node->network.ca_files)
		note_missing(*file, request->resolve, &notes);
	json_set_strv(*out, "notes", notes);
	return 0;
}

static int check_launch(const struct policy_check_request *request, json_object *object,
			json_object **out, struct error *err)
{
	autolaunch struct launch_policy launch = { 0 };

	if (launch_policy_from_json(object, &request->paths, &launch, err) < 0)
		return error_wrap(err, "not a valid launch policy");
	*out = request->node ? policy_explain(request->node, &launch, request->resolve)
			     : json_object_new_object();
	json_set_string(*out, "kind", "launch");
	json_set(*out, "policy", launch_policy_to_json(&launch));
	return 0;
}

int policy_check(const struct policy_check_request *request, json_object **out, struct error *err)
{
	autojson json_object *object = NULL;

	if (config_parse(request->bytes, request->length, &object, err) < 0)
		return -err->code;
	return is_node_policy(request, object) ? check_node(request, object, out, err)
					       : check_launch(request, object, out, err);
}
