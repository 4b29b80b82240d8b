#include "policy/node.h"

#include <ctype.h>

#include "common/strv.h"
#include "policy/config.h"
#include "policy/path.h"
#include "policy/rules.h"

const struct json_key node_keys[] = {
	{ "$schema", JSON_STRING },
	{ "version", JSON_ANY },
	{ "defaults", JSON_OBJECT },
	{ "maximum", JSON_OBJECT },
	{ "paths", JSON_OBJECT },
	{ "network", JSON_OBJECT },
	{ "max_grant_lifetime", JSON_ANY },
	{ "images", JSON_OBJECT },
	{ "engines", JSON_OBJECT },
	{ "capacity", JSON_OBJECT },
	{ "start", JSON_OBJECT },
	{ "checkpoints", JSON_OBJECT },
	{ NULL },
};

const struct json_key node_ceiling_keys[] = { CEILING_KEYS, { NULL } };

/* Indexed by the level that each list gives. */
const struct json_key node_path_keys[] = {
	[CORE_NONE] = { "denied", JSON_ANY },
	[CORE_READ] = { "read_only", JSON_ANY },
	[CORE_WRITE] = { "read_write", JSON_ANY },
	{ NULL },
};

#define SHIPPED_MAX_DISK (256 * GIB)

static void add_rule(struct rule_list *list, const char *path, enum core_level level)
{
	list->rules = xreallocarray(list->rules, list->count + 1, sizeof *list->rules);
	list->rules[list->count++] = (struct core_rule){ path_tidy(path), level };
}

static void free_rules(struct rule_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->rules[i].path);
	free(list->rules);
}

void node_policy_free(struct node_policy **node)
{
	autofree struct node_policy *old = take(*node);

	if (!old)
		return;
	free_rules(&old->roots);
	free_rules(&old->denied);
	free_rules(&old->linked);
	free_rules(&old->own);
	node_network_free(&old->network);
	node_images_free(&old->images);
	free(old->file);
	free(old->home);
	free(old->temporary);
}

/* Services often have "/" for a home, which means that they have none. */
static char *folder_or_null(const char *path)
{
	autofree char *folder = path && *path == '/' ? path_tidy(path) : NULL;

	return folder && !streq(folder, "/") ? take(folder) : NULL;
}

static int take_facts(struct node_policy *node, const struct node_facts *facts, struct error *err)
{
	/* A maximum of zero would be no limit. */
	if (facts->memory == 0 || facts->cpus == 0 ||
	    __builtin_mul_overflow(facts->cpus, 1000, &node->maximum.millicpus))
		return error_set(err, EINVAL, "the host's memory and CPUs are not known");
	node->maximum.memory = facts->memory >= MIB ? facts->memory / MIB * MIB : facts->memory;
	node->maximum.disk = SHIPPED_MAX_DISK;
	node->file = xstrdup(facts->file ?: "node-policy.json");
	node->home = folder_or_null(facts->home);
	node->temporary = folder_or_null(facts->temporary);

	STRV_FOREACH(path, facts->own_paths) {
		add_rule(&node->own, *path, CORE_NONE);
		if (**path != '/' ||
		    !core_path_is_normal(node->own.rules[node->own.count - 1].path))
			return error_set(err, EINVAL, "sandboxd's own path %s is not resolved",
					 *path);
	}
	if (core_path_is_normal(node->file))
		add_rule(&node->own, node->file, CORE_NONE);
	return 0;
}

static int read_ceilings(json_object *section, struct ceilings *ceilings, struct error *err)
{
	if (section && (config_check_keys(section, node_ceiling_keys, err) < 0 ||
			ceilings_from_json(section, ceilings, err) < 0))
		return -err->code;
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		uint64_t amount = ceiling_get(ceiling, ceilings);
		bool low = amount < ceiling->floor;

		if (json_get(section, ceiling->name) && ceiling_check(ceiling, amount, err) < 0) {
			error_set(err, EINVAL, "too %s to be enforced", low ? "small" : "large");
			error_hint(err, "write %s or %s",
				   ceiling->quantity->format(low ? ceiling->floor : ceiling->roof)
					   .text,
				   low ? "more" : "less");
			return config_blame_key(section, ceiling->name, err);
		}
	}
	return 0;
}

/* A launch that asks for nothing must be admitted, so no default may pass its maximum. */
static int settle_defaults(struct node_policy *node, json_object *section, struct error *err)
{
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++) {
		uint64_t *usual = ceiling_slot(ceiling, &node->defaults);
		uint64_t most = ceiling_get(ceiling, &node->maximum);
		bool for_engines = *usual || most || !ceiling->cumulative;

		if (*usual == 0) {
			*usual =
				core_within_limit(ceiling->shipped, most) ? ceiling->shipped : most;
		} else if (!core_within_limit(*usual, most)) {
			error_set(err, EINVAL, "the default is above the maximum of %s",
				  ceiling->quantity->format(most).text);
			error_hint(err, "lower it, or raise \"%s\" under \"maximum\"",
				   ceiling->name);
			return config_blame_key(section, ceiling->name, err);
		}
		*ceiling_slot(ceiling, &node->engine_defaults) = for_engines ? *usual : 0;
	}
	return 0;
}

static int check_conflict(const struct node_policy *node, const char *path, enum core_level level,
			  struct error *err)
{
	const struct rule_list *denied = &node->denied, *roots = &node->roots;
	size_t ban = core_rule_above(denied->rules, denied->count, path, level);
	size_t root = core_rule_nearest(roots->rules, roots->count, path);

	if (ban < denied->count) {
		error_set(err, EINVAL, "%s is allowed here, but %s is denied", path,
			  denied->rules[ban].path);
		return error_hint(err, "a denied path always wins; remove one of the two");
	}
	if (root < roots->count && roots->rules[root].level != level &&
	    streq(roots->rules[root].path, path)) {
		error_set(err, EINVAL, "%s is in both \"read_only\" and \"read_write\"", path);
		return error_hint(err, "remove one of the two");
	}
	return 0;
}

static int read_rule(struct node_policy *node, json_object *value, enum core_level level,
		     struct error *err)
{
	const char *text = config_string(value);
	autofree char *path = NULL;

	if (!text)
		return error_set(err, EINVAL, "expected a path in quotes, found %s",
				 json_text(value));
	if (path_host(text, &(struct path_context){ .home = node->home }, &path, err) < 0)
		return -err->code;
	/* A rule that matches nothing would fail open, so what is likely to be a slip is refused.
	 */
	if (!core_path_is_normal(path) || strpbrk(text, "*?$") ||
	    isspace((unsigned char)path[strlen(path) - 1])) {
		error_set(err, EINVAL, "\"%s\" has \"..\", a wildcard, a variable or a final space",
			  text);
		return error_hint(err, "write the plain path; a rule covers everything beneath it");
	}
	if (check_conflict(node, path, level, err) < 0)
		return -err->code;
	add_rule(level == CORE_NONE ? &node->denied : &node->roots, path, level);
	return 0;
}

static int read_rules(struct node_policy *node, json_object *section, enum core_level level,
		      struct error *err)
{
	const char *key = node_path_keys[level].name;
	json_object *list;

	if (config_get_list(section, key, &list, err) < 0)
		return -err->code;
	if (!list && level == CORE_WRITE && json_object_object_get_ex(section, key, NULL)) {
		error_set(err, EINVAL, "null could mean no roots or the shipped ones");
		error_hint(err, "write [] for none, or [\"/\"] for all ordinary folders");
		return config_blame_key(section, key, err);
	}
	if (json_length(list) > NODE_MAX_PATHS) {
		error_set(err, E2BIG, "more than the limit of %d paths", NODE_MAX_PATHS);
		error_hint(err, "name one folder that holds several of them");
		return config_blame_key(section, key, err);
	}
	JSON_FOREACH(item, list)
		if (read_rule(node, item.value, level, err) < 0)
			return config_blame_item(&item, err);
	return 0;
}

static int read_paths(struct node_policy *node, json_object *section, struct error *err)
{
	if (section && config_check_keys(section, node_path_keys, err) < 0)
		return -err->code;
	for (enum core_level level = CORE_NONE; level <= CORE_WRITE; level++)
		if (read_rules(node, section, level, err) < 0)
			return -err->code;

	/* The shipped root gives way to whatever the operator has said of "/". */
	struct error unused;
	node->shipped_root = !json_get(section, "read_write") &&
			     check_conflict(node, "/", CORE_WRITE, &unused) == 0;
	if (node->shipped_root)
		add_rule(&node->roots, "/", CORE_WRITE);
	return 0;
}

int node_policy_from_json(json_object *object, const struct node_facts *facts,
			  struct node_policy **out, struct error *err)
{
	autonode struct node_policy *node = xcalloc(1, sizeof *node);

	if (take_facts(node, facts, err) < 0 ||
	    config_check_version(object, NODE_VERSION, err) < 0 ||
	    config_check_keys(object, node_keys, err) < 0 ||
	    read_ceilings(json_get(object, "maximum"), &node->maximum, err) < 0 ||
	    read_ceilings(json_get(object, "defaults"), &node->defaults, err) < 0 ||
	    settle_defaults(node, json_get(object, "defaults"), err) < 0 ||
	    capacity_from_json(json_get(object, "capacity"), facts, &node->maximum, &node->capacity,
			       err) < 0 ||
	    read_paths(node, json_get(object, "paths"), err) < 0 ||
	    node_network_from_json(json_get(object, "network"), &node->network, err) < 0 ||
	    engine_terms_from_json(json_get(object, "engines"), &node->engines, err) < 0 ||
	    node_images_from_json(json_get(object, "images"), &node->images, err) < 0 ||
	    node_checkpoints_from_json(json_get(object, "checkpoints"), &node->checkpoints, err) <
		    0 ||
	    node_start_from_json(json_get(object, "start"), &node->start, err) < 0 ||
	    quantity_from_json(&quantity_duration, object, "max_grant_lifetime",
			       &node->max_lifetime_ms, err) < 0)
		return -err->code;
	/* No mount may hand the proxy's password to a guest. */
	if (node->network.proxy.credentials_file)
		add_rule(&node->own, node->network.proxy.credentials_file, CORE_NONE);
	*out = take(node);
	return 0;
}

int node_policy_from_text(const char *bytes, size_t length, const struct node_facts *facts,
			  struct node_policy **out, struct error *err)
{
	autojson json_object *object = NULL;

	if (!bytes)
		object = json_object_new_object();
	else if (config_parse(bytes, length, &object, err) < 0)
		return -err->code;
	return node_policy_from_json(object, facts, out, err);
}

static void resolve_rules(struct node_policy *node, const struct rule_list *list,
			  path_resolver *resolve)
{
	for (size_t i = 0; i < list->count; i++) {
		const struct core_rule *rule = &list->rules[i];
		autofree char *real = rule->level < CORE_WRITE ? resolve(rule->path) : NULL;

		if (real && !streq(real, rule->path))
			add_rule(&node->linked, real, rule->level);
	}
}

void node_policy_resolve(struct node_policy *node, path_resolver *resolve)
{
	resolve_rules(node, &node->denied, resolve);
	resolve_rules(node, &node->roots, resolve);

	const char *credentials = node->network.proxy.credentials_file;
	autofree char *real = credentials ? resolve(credentials) : NULL;
	if (real)
		add_rule(&node->own, real, CORE_NONE);
}

json_object *node_policy_to_json(const struct node_policy *node)
{
	json_object *object = json_object_new_object();

	json_set_int(object, "version", NODE_VERSION);
	ceilings_to_json(&node->defaults, json_set_object(object, "defaults"));
	ceilings_to_json(&node->maximum, json_set_object(object, "maximum"));
	json_set(object, "capacity", capacity_to_json(&node->capacity));

	json_object *paths = json_set_object(object, "paths");
	for (enum core_level level = CORE_NONE; level <= CORE_WRITE; level++) {
		const struct rule_list *list = level == CORE_NONE ? &node->denied : &node->roots;
		json_object *array = json_set_array(paths, node_path_keys[level].name);

		for (size_t i = 0; i < list->count; i++)
			if (list->rules[i].level == level)
				json_object_array_add(array,
						      json_object_new_string(list->rules[i].path));
	}
	json_set(object, "network", node_network_to_public_json(&node->network));
	json_set(object, "engines", engine_terms_to_json(&node->engines));
	json_set(object, "images", node_images_to_json(&node->images));
	json_set(object, "checkpoints", node_checkpoints_to_json(&node->checkpoints));
	json_set(object, "start", node_start_to_json(&node->start));
	json_set(object, "max_grant_lifetime",
		 quantity_to_json(&quantity_duration, node->max_lifetime_ms));
	return object;
}

const struct node_network *node_policy_network(const struct node_policy *node)
{
	return &node->network;
}

const struct capacity *node_policy_capacity(const struct node_policy *node)
{
	return &node->capacity;
}

const struct node_checkpoints *node_policy_checkpoints(const struct node_policy *node)
{
	return &node->checkpoints;
}

const struct node_start *node_policy_start(const struct node_policy *node)
{
	return &node->start;
}

static void fill(struct ceilings defaults, struct ceilings *ceilings)
{
	ceilings_merge(&defaults, ceilings);
	*ceilings = defaults;
}

void node_policy_narrow(const struct node_policy *node, struct engine_terms *terms)
{
	terms->verified |= node->engines.verified;
	terms->sealed |= node->engines.sealed;
	terms->no_network |= node->engines.no_network;
}

void node_policy_fill_defaults(const struct node_policy *node, struct ceilings *ceilings)
{
	fill(node->defaults, ceilings);
}

void node_policy_fill_engine_defaults(const struct node_policy *node, struct ceilings *ceilings)
{
	fill(node->engine_defaults, ceilings);
}
