/*
 * Whether a host path may be granted. What cannot be changed is checked first, so that a fix is
 * only offered where one exists.
 */
#include "common/buf.h"
#include "policy/statement.h"

struct request {
	const struct node_policy *node;
	const char *path;
	enum core_level level;
	struct ruling *ruling;
	bool by_engine;
};

/* A path as it must be written in the node policy. The text belongs to `holder`. */
static const char *quoted(json_object **holder, const char *path)
{
	*holder = json_object_new_string(path);
	return json_text(*holder);
}

static int hint_add_root(const struct request *r)
{
	const char *list = node_path_keys[r->level].name;
	autojson json_object *holder = NULL;
	const char *path = quoted(&holder, r->path);

	/* A list of the operator's replaces the shipped one, so the fix must keep its "/". */
	if (r->level == CORE_WRITE && r->node->shipped_root)
		return error_hint(&r->ruling->why,
				  "to allow it, set \"paths\": {\"%s\": [\"/\", %s]} in %s", list,
				  path, r->node->file);
	return error_hint(&r->ruling->why,
			  "to allow it, add %s to \"paths\": {\"%s\": [...]} in %s", path, list,
			  r->node->file);
}

/* The rule of a list that holds the path or is held by it, and gives too little; or NULL. */
static const struct core_rule *overlap(const struct request *r, const struct rule_list *list)
{
	size_t index = core_rule_above(list->rules, list->count, r->path, r->level);

	if (index == list->count)
		index = core_rule_beneath(list->rules, list->count, r->path, r->level);
	return index < list->count ? &list->rules[index] : NULL;
}

static int refuse_own(const struct request *r, const char *own, const struct protection *shipped)
{
	struct error *why = &r->ruling->why;

	r->ruling->rule = "own";
	if (core_path_within(r->path, own)) {
		error_set(why, EPERM, "%s is sandboxd's own, which no policy can grant", own);
		return error_hint(why, "keep what the sandbox needs in another folder");
	}
	error_set(why, EPERM, "it holds sandboxd's own %s, which no policy can grant", own);
	if (shipped->rule)
		return error_hint(why, "it is also %s; ask for just the part that is needed",
				  shipped->what);
	return error_hint(why,
			  "move SANDBOXD_HOME (and sandboxd's programs, if they are there) out of "
			  "%s, or ask for a folder inside it",
			  r->path);
}

static int refuse_by_rule(const struct request *r, const struct core_rule *rule, bool linked)
{
	const char *state = rule->level == CORE_NONE ? "denied" : "read-only";
	const char *list = node_path_keys[rule->level].name;
	struct error *why = &r->ruling->why;
	autojson json_object *holder = NULL;

	r->ruling->rule = rule->level == CORE_NONE ? "paths.denied" : "paths.read_only";
	if (core_path_within(r->path, rule->path))
		error_set(why, EPERM, "%s is %s in the node policy", rule->path, state);
	else
		error_set(why, EPERM, "it holds %s, which is %s in the node policy", rule->path,
			  state);
	if (rule->level == CORE_READ && !linked && core_path_within(r->path, rule->path)) {
		int result = hint_add_root(r);

		if (!streq(r->path, rule->path))
			return result;
		return error_hint(why, "%s, and remove it from \"%s\"", why->hint, list);
	}
	return error_hint(why, "to allow it, remove %s%s from \"paths\": {\"%s\": [...]} in %s",
			  linked ? "the link that leads to " : "", quoted(&holder, rule->path),
			  list, r->node->file);
}

static int refuse_protected(const struct request *r, const struct protection *shipped)
{
	struct error *why = &r->ruling->why;

	r->ruling->rule = shipped->rule;
	if (shipped->length == 0) {
		error_set(why, EPERM, "the node policy never allows %s", shipped->what);
		return error_hint(why, "ask for just the folder inside it that is needed");
	}
	error_set(why, EPERM, "the node policy does not allow it: %.*s is %s", (int)shipped->length,
		  r->path, shipped->what);
	return hint_add_root(r);
}

static int refuse_outside(const struct request *r)
{
	const struct rule_list *roots = &r->node->roots;
	autobuf struct buf list = { 0 };

	for (size_t i = 0; i < roots->count; i++)
		if (roots->rules[i].level >= r->level)
			buf_printf(&list, "%s%s", list.length ? ", " : "", roots->rules[i].path);
	r->ruling->rule = "paths";
	error_set(&r->ruling->why, EPERM, "the node policy does not allow it (allowed roots: %s)",
		  list.length ? buf_text(&list) : "none");
	return hint_add_root(r);
}

static int check_roots(const struct request *r, const struct protection *shipped)
{
	const struct rule_list *roots = &r->node->roots;
	size_t nearest = core_rule_nearest(roots->rules, roots->count, r->path);
	size_t beneath = core_rule_beneath(roots->rules, roots->count, r->path, r->level);

	if (nearest == roots->count)
		return refuse_outside(r);

	/* Both lead to the path, so the root is in the protected place if it is no shorter. */
	const struct core_rule *root = &roots->rules[nearest];
	if (shipped->rule && strlen(root->path) < shipped->length)
		return refuse_protected(r, shipped);
	if (root->level < r->level)
		return refuse_by_rule(r, root, false);
	if (beneath < roots->count)
		return refuse_by_rule(r, &roots->rules[beneath], false);

	r->ruling->rule = root->level == CORE_WRITE ? "paths.read_write" : "paths.read_only";
	if (streq(root->path, "/"))
		return admit_allow(r->ruling, "it is neither protected nor denied");
	return admit_allow(r->ruling, "it is within %s", root->path);
}

static int judge(const struct request r)
{
	const struct node_policy *node = r.node;
	const char *path = r.path;
	struct ruling *ruling = r.ruling;

	if (!core_path_is_normal(path)) {
		ruling->rule = "source";
		error_set(&ruling->why, EPERM, "only a resolved path can be judged");
		return error_hint(&ruling->why, "write it from /, without \"..\"");
	}

	struct protection shipped = protect_find(node, path);
	const struct core_rule *rule = overlap(&r, &node->own);

	if (shipped.rule && shipped.length == 0)
		return refuse_protected(&r, &shipped);
	if (rule)
		return refuse_own(&r, rule->path, &shipped);
	rule = overlap(&r, &node->denied);
	if (rule)
		return refuse_by_rule(&r, rule, false);
	rule = overlap(&r, &node->linked);
	if (rule)
		return refuse_by_rule(&r, rule, true);
	if (r.by_engine && engine_place_holds(path, r.level))
		return 0;
	return check_roots(&r, &shipped);
}

int admit_path(const struct node_policy *node, const char *path, enum core_level level,
	       struct ruling *ruling)
{
	return judge((struct request){ node, path, level, ruling });
}

int policy_admit_engine_path(const struct node_policy *node, const char *path, bool writable,
			     struct error *err)
{
	enum core_level level = writable ? CORE_WRITE : CORE_READ;
	struct ruling ruling = { 0 };

	if (judge((struct request){ node, path, level, &ruling, true }) == 0)
		return admit_confirm(engine_place_holds(path, level)
					     ? permit_engine_place(node, path, level)
					     : permit_path(node, path, level),
				     err);
	*err = ruling.why;
	return error_wrap(err, "cannot mount %s%s", path, writable ? " read-write" : "");
}
