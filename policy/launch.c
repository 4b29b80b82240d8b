#include "policy/launch.h"

#include <ctype.h>

#include "policy/ceiling.h"
#include "policy/config.h"
#include "policy/grant_form.h"
#include "policy/path.h"

const struct json_key launch_keys[] = {
	{ "$schema", JSON_STRING },
	{ "version", JSON_ANY },
	CEILING_KEYS,
	{ "workspace", JSON_STRING },
	{ "mounts", JSON_ANY },
	{ "allow", JSON_ANY },
	{ "secrets", JSON_ANY },
	{ "publish", JSON_ANY },
	{ "volumes", JSON_ANY },
	{ NULL },
};

const struct json_key launch_volume_keys[] = {
	{ "name", JSON_STRING, true },
	{ "target", JSON_STRING, true },
	{ NULL },
};

void launch_policy_free(struct launch_policy *policy)
{
	grant_set_free(&(struct grant_set){ policy->grants, policy->grant_count });
	for (size_t i = 0; i < policy->volume_count; i++) {
		free(policy->volumes[i].name);
		free(policy->volumes[i].target);
	}
	free(policy->workspace);
	*policy = (struct launch_policy){ 0 };
}

struct launch_policy launch_policy_copy(const struct launch_policy *policy)
{
	struct launch_policy copy = *policy;

	copy.grant_capacity = policy->grant_count;
	copy.grants = xcalloc(policy->grant_count, sizeof *copy.grants);
	for (size_t i = 0; i < policy->grant_count; i++)
		copy.grants[i] = grant_copy(&policy->grants[i]);
	for (size_t i = 0; i < policy->volume_count; i++) {
		copy.volumes[i].name = xstrdup(policy->volumes[i].name);
		copy.volumes[i].target = xstrdup(policy->volumes[i].target);
	}
	copy.workspace = xstrdup(policy->workspace);
	return copy;
}

static int refuse_target(const char *target, const char *kind, const char *name, struct error *err)
{
	error_set(err, EINVAL, "%s is already the target of the %s %s", target, kind, name);
	return error_hint(err, "give each mount and volume a target of its own");
}

int launch_policy_check_target(const struct launch_policy *policy, const char *target,
			       struct error *err)
{
	if (policy->workspace && streq(target, PATH_WORKSPACE))
		return refuse_target(target, "workspace", policy->workspace, err);
	for (size_t i = 0; i < policy->grant_count; i++)
		if (policy->grants[i].kind == GRANT_MOUNT &&
		    streq(target, policy->grants[i].target))
			return refuse_target(target, "mount", policy->grants[i].source, err);
	for (size_t i = 0; i < policy->volume_count; i++)
		if (streq(target, policy->volumes[i].target))
			return refuse_target(target, "volume", policy->volumes[i].name, err);
	return 0;
}

int launch_check_volume_name(const char *name, struct error *err)
{
	bool safe = isalnum((unsigned char)*name) && strlen(name) <= LAUNCH_MAX_VOLUME_NAME;

	for (const char *c = name; *c && safe; c++)
		safe = isalnum((unsigned char)*c) || strchr("_.-", *c);
	if (safe)
		return 0;
	error_set(err, EINVAL, "\"%s\" is not a volume name", name);
	if (strchr(name, '/') || streq(name, "."))
		return error_hint(err, "to share a host folder, use a mount");
	return error_hint(err, "use up to %d letters, digits and _.- with a letter or digit first",
			  LAUNCH_MAX_VOLUME_NAME);
}

int launch_policy_add_grant(struct launch_policy *policy, const struct grant *grant,
			    struct error *err)
{
	for (size_t i = 0; grant->kind == GRANT_SECRET && i < policy->grant_count; i++) {
		if (grant_matches(&policy->grants[i], grant)) {
			struct grant copy = grant_copy(grant);

			grant_free(&policy->grants[i]);
			policy->grants[i] = copy;
			return 0;
		}
	}
	if (grant_check_room(policy->grants, policy->grant_count, grant->kind, err) < 0 ||
	    (grant->kind == GRANT_MOUNT &&
	     launch_policy_check_target(policy, grant->target, err) < 0) ||
	    (grant->kind == GRANT_PUBLISH &&
	     grant_check_publish(policy->grants, policy->grant_count, grant, err) < 0))
		return -err->code;
	grant_append(&policy->grants, &policy->grant_count, &policy->grant_capacity, grant);
	return 0;
}

int launch_policy_check_secret(const struct launch_policy *policy, const struct grant *secret,
			       struct error *err)
{
	return grant_check_secret(policy->grants, policy->grant_count, secret, err);
}

static int add_volume(struct launch_policy *policy, const char *name, const char *place,
		      struct error *err)
{
	autofree char *target = NULL;

	if (launch_check_volume_name(name, err) < 0 || path_guest(place, &target, err) < 0 ||
	    launch_policy_check_target(policy, target, err) < 0)
		return -err->code;
	/* A volume is a disk, and mounting one twice would damage it. */
	for (size_t i = 0; i < policy->volume_count; i++) {
		if (streq(policy->volumes[i].name, name)) {
			error_set(err, EINVAL, "the volume %s is already at %s", name,
				  policy->volumes[i].target);
			return error_hint(err, "name each volume once");
		}
	}
	if (policy->volume_count >= LAUNCH_MAX_VOLUMES) {
		error_set(err, E2BIG, "a launch takes at most %d volumes", LAUNCH_MAX_VOLUMES);
		return error_hint(err, "keep several folders in one volume");
	}
	policy->volumes[policy->volume_count++] = (struct volume){ xstrdup(name), take(target) };
	return 0;
}

static int add_volume_text(struct launch_policy *policy, const char *text, struct error *err)
{
	const char *colon = strchr(text, ':');

	if (!colon || strchr(colon + 1, ':')) {
		error_set(err, EINVAL, "\"%s\" is not a volume", text);
		return error_hint(err, "write NAME:DST, such as cache:/cache; for a host folder or "
				       "read-only access, use a mount");
	}

	autofree char *name = xstrndup(text, colon - text);
	return add_volume(policy, name, colon + 1, err);
}

static int set_workspace(struct launch_policy *policy, const char *text,
			 const struct path_context *paths, struct error *err)
{
	autofree char *path = NULL;

	if (path_host(text, paths, &path, err) < 0 ||
	    (!policy->workspace && launch_policy_check_target(policy, PATH_WORKSPACE, err) < 0))
		return -err->code;
	free(policy->workspace);
	policy->workspace = take(path);
	return 0;
}

int launch_policy_from_flag(const char *flag, const char *value, const struct path_context *paths,
			    struct launch_policy *policy, struct error *err)
{
	const struct ceiling *ceiling = ceiling_find(flag);
	autogrant struct grant grant = { 0 };

	if (ceiling)
		return quantity_from_text(ceiling->quantity, value,
					  ceiling_slot(ceiling, &policy->ceilings), err);
	if (streq(flag, "workspace"))
		return set_workspace(policy, value, paths, err);
	if (streq(flag, "volume"))
		return add_volume_text(policy, value, err);
	if (grant_from_flag(flag, value, paths, &grant, err) < 0)
		return -err->code;
	return launch_policy_add_grant(policy, &grant, err);
}

static int read_grant(enum grant_kind kind, const struct json_cursor *item,
		      const struct path_context *paths, struct launch_policy *policy,
		      struct error *err)
{
	autogrant struct grant grant = { 0 };

	/* An object from a file has already named the line of the key at fault. */
	if (grant_from_item(kind, item->value, paths, &grant, err) < 0)
		return json_object_is_type(item->value, json_type_object)
			       ? -err->code
			       : config_blame_item(item, err);
	return launch_policy_add_grant(policy, &grant, err) < 0 ? config_blame_item(item, err) : 0;
}

static int read_volume(const struct json_cursor *item, struct launch_policy *policy,
		       struct error *err)
{
	json_object *value = item->value;
	int result;

	if (config_string(value))
		result = add_volume_text(policy, config_string(value), err);
	else if (!json_object_is_type(value, json_type_object))
		result = error_set(err, EINVAL, "expected a volume such as \"NAME:DST\", found %s",
				   json_text(value));
	else if (config_check_keys(value, launch_volume_keys, err) < 0)
		return -err->code;
	else
		result = add_volume(policy, json_get_string(value, "name", ""),
				    json_get_string(value, "target", ""), err);
	return result < 0 ? config_blame_item(item, err) : 0;
}

static int read_policy(json_object *object, const struct path_context *paths,
		       struct launch_policy *policy, struct error *err)
{
	const char *workspace = json_get_string(object, "workspace", NULL);
	json_object *grants, *volumes;

	/* The version goes first: a newer file is likely to have keys that we do not know. */
	if (config_check_version(object, LAUNCH_VERSION, err) < 0 ||
	    config_check_keys(object, launch_keys, err) < 0 ||
	    config_get_list(object, "volumes", &volumes, err) < 0 ||
	    ceilings_from_json(object, &policy->ceilings, err) < 0)
		return -err->code;
	if (workspace && set_workspace(policy, workspace, paths, err) < 0)
		return config_blame_key(object, "workspace", err);
	/* In this order a secret follows the grant of its host, as a grant set requires. */
	for (enum grant_kind kind = 0; kind < GRANT_KINDS; kind++) {
		if (config_get_list(object, grant_forms[kind]->list, &grants, err) < 0)
			return -err->code;
		JSON_FOREACH(item, grants)
			if (read_grant(kind, &item, paths, policy, err) < 0)
				return -err->code;
	}
	JSON_FOREACH(item, volumes)
		if (read_volume(&item, policy, err) < 0)
			return -err->code;
	return 0;
}

int launch_policy_from_json(json_object *object, const struct path_context *paths,
			    struct launch_policy *policy, struct error *err)
{
	struct launch_policy draft = launch_policy_copy(policy);
	int result = read_policy(object, paths, &draft, err);

	launch_policy_free(result < 0 ? &draft : policy);
	if (result == 0)
		*policy = draft;
	return result;
}

int launch_policy_from_text(const char *bytes, size_t length, const struct path_context *paths,
			    struct launch_policy *policy, struct error *err)
{
	autojson json_object *object = NULL;

	if (config_parse(bytes, length, &object, err) < 0)
		return -err->code;
	return launch_policy_from_json(object, paths, policy, err);
}

static json_object *grant_to_item(const struct grant *grant)
{
	if (grant->kind == GRANT_ALLOW && !grant->lifetime_ms && !grant->expires_at_ms)
		return json_object_new_string(grant->name);

	json_object *item = grant_to_json(grant);
	json_object_object_del(item, "kind");
	return item;
}

json_object *launch_policy_to_json(const struct launch_policy *policy)
{
	json_object *object = json_object_new_object();

	json_set_int(object, "version", LAUNCH_VERSION);
	ceilings_to_json(&policy->ceilings, object);
	json_set_string(object, "workspace", policy->workspace);

	for (size_t i = 0; i < policy->grant_count; i++) {
		const char *list = grant_forms[policy->grants[i].kind]->list;

		json_object_array_add(json_get(object, list) ?: json_set_array(object, list),
				      grant_to_item(&policy->grants[i]));
	}

	json_object *volumes = policy->volume_count ? json_set_array(object, "volumes") : NULL;
	for (size_t i = 0; i < policy->volume_count; i++) {
		json_object *volume = json_object_new_object();

		json_set_string(volume, "name", policy->volumes[i].name);
		json_set_string(volume, "target", policy->volumes[i].target);
		json_object_array_add(volumes, volume);
	}
	return object;
}
