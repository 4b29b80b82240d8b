#include "policy/plan.h"

#include <ctype.h>
#include <linux/filter.h>

#include "common/strv.h"

#define MAX_MOUNTS 256
#define MAX_LIST 1024
#define MAX_HOSTNAME 64

int plan_check_name(const char *name, struct error *err)
{
	bool valid = isalnum((unsigned char)name[0]) && strlen(name) <= PLAN_MAX_NAME;

	for (const char *c = name; *c; c++)
		valid &= isalnum((unsigned char)*c) || strchr("_.-", *c);
	if (valid)
		return 0;
	error_set(err, EINVAL, "\"%.80s\" is not a valid name", name);
	return error_hint(
		err,
		"use up to %d letters, digits, '_', '.' and '-', starting with a letter or digit",
		PLAN_MAX_NAME);
}

static int check_path(const char *what, const char *path, struct error *err)
{
	if (path[0] != '/' || strlen(path) >= PATH_MAX)
		return error_set(err, EINVAL, "%s \"%.80s\" must be an absolute path", what, path);
	return 0;
}

static int check_list(const char *what, char *const *items, bool paths, struct error *err)
{
	if (strv_length(items) > MAX_LIST)
		return error_set(err, E2BIG, "there is more than the limit of %d of: %s", MAX_LIST,
				 what);
	STRV_FOREACH(item, items) {
		if (paths && check_path(what, *item, err) < 0)
			return -EINVAL;
		if (!paths && (**item == '=' || !strchr(*item, '=') || strlen(*item) >= PATH_MAX))
			return error_set(err, EINVAL,
					 "%s \"%.80s\" must be NAME=value, in under 4 KiB", what,
					 *item);
	}
	return 0;
}

static int check_labels(char *const *labels, struct error *err)
{
	if (check_list("the label", labels, false, err) < 0)
		return -err->code;
	STRV_FOREACH(label, labels) {
		autofree char *key = xstrndup(*label, strcspn(*label, "="));

		if (strv_get_env(label + 1, key))
			return error_set(err, EINVAL, "the label \"%.80s\" is given twice", key);
	}
	return 0;
}

static int read_mount(json_object *object, struct plan_mount *mount, struct error *err)
{
	static const struct json_key keys[] = {
		{ "target", JSON_STRING, true },
		{ "type", JSON_STRING, true },
		{ "source", JSON_STRING },
		{ "options", JSON_STRING },
		{ NULL },
	};
	static const char *const types[] = { "proc",   "sysfs",   "tmpfs",  "devpts", "mqueue",
					     "cgroup", "cgroup2", "device", "bind" };

	if (json_check_keys(object, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return error_wrap(err, "mounts");
	mount->target = xstrdup(json_get_string(object, "target", ""));
	mount->type = xstrdup(json_get_string(object, "type", ""));
	mount->source = xstrdup(json_get_string(object, "source", mount->type));
	mount->options = xstrdup(json_get_string(object, "options", ""));
	if (check_path("the mount point", mount->target, err) < 0 ||
	    (plan_is_bind(mount) && check_path("the source", mount->source, err) < 0))
		return -EINVAL;
	if (strlen(mount->source) + strlen(mount->options) >= PATH_MAX)
		return error_set(err, E2BIG, "the options for %s are over the limit of 4 KiB",
				 mount->target);
	for (size_t i = 0; i < ARRAY_LEN(types); i++)
		if (streq(mount->type, types[i]))
			return 0;
	error_set(err, ENOTSUP, "cannot mount %s: a guest has no filesystem of type \"%s\"",
		  mount->target, mount->type);
	return error_hint(err, "it has proc, sysfs, tmpfs, devpts, mqueue and cgroup");
}

static int read_guest(json_object *object, struct plan_guest *guest, struct error *err)
{
	static const struct json_key keys[] = {
		{ "hostname", JSON_STRING },   { "mounts", JSON_OBJECTS },
		{ "sysctls", JSON_STRINGS },   { "masked", JSON_STRINGS },
		{ "read_only", JSON_STRINGS }, { "read_only_root", JSON_BOOL },
		{ "seccomp", JSON_STRING },    { "domainname", JSON_STRING },
		{ "pids", JSON_INT },          { NULL },
	};
	const size_t instruction = 2 * sizeof(struct sock_filter);
	json_object *mounts = json_get(object, "mounts");

	if (json_check_keys(object, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return error_wrap(err, "guest");
	if (json_length(mounts) > MAX_MOUNTS)
		return error_set(err, E2BIG, "there are more mounts than the limit of %d",
				 MAX_MOUNTS);

	*guest = (struct plan_guest){
		.hostname = xstrdup(json_get_string(object, "hostname", NULL)),
		.domainname = xstrdup(json_get_string(object, "domainname", NULL)),
		.pids = MIN(MAX(json_get_int(object, "pids", 0), 0), UINT32_MAX),
		.mounts = xcalloc(json_length(mounts), sizeof *guest->mounts),
		.sysctls = json_get_strv(object, "sysctls"),
		.masked = json_get_strv(object, "masked"),
		.read_only = json_get_strv(object, "read_only"),
		.read_only_root = json_get_bool(object, "read_only_root"),
		.seccomp = xstrdup(json_get_string(object, "seccomp", NULL)),
	};
	JSON_FOREACH(mount, mounts)
		if (read_mount(mount.value, &guest->mounts[guest->mount_count++], err) < 0)
			return -err->code;

	const char *filter = guest->seccomp ?: "";
	if (filter[strspn(filter, "0123456789abcdef")] || strlen(filter) % instruction ||
	    strlen(filter) > BPF_MAXINSNS * instruction)
		return error_set(err, EINVAL,
				 "\"seccomp\" must be up to %d BPF instructions, in hexadecimal",
				 BPF_MAXINSNS);
	if (MAX(strlen(guest->hostname ?: ""), strlen(guest->domainname ?: "")) > MAX_HOSTNAME)
		return error_set(err, EINVAL, "the host or domain name is longer than %d bytes",
				 MAX_HOSTNAME);
	if (check_list("the sysctl", guest->sysctls, false, err) < 0 ||
	    check_list("the masked path", guest->masked, true, err) < 0)
		return -err->code;
	return check_list("the read-only path", guest->read_only, true, err);
}

static int read_engine(json_object *object, struct plan_engine *engine, struct error *err)
{
	static const struct json_key keys[] = {
		{ "id", JSON_STRING, true }, { "root", JSON_STRING, true },
		{ "cgroup", JSON_STRING },   { "terms", JSON_OBJECT },
		{ "in_pod", JSON_BOOL },     { NULL },
	};

	if (!object)
		return 0;
	if (json_check_keys(object, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return error_wrap(err, "engine");
	engine->id = xstrdup(json_get_string(object, "id", ""));
	engine->root = xstrdup(json_get_string(object, "root", ""));
	engine->cgroup = xstrdup(json_get_string(object, "cgroup", NULL));
	engine->in_pod = json_get_bool(object, "in_pod");
	if ((engine->cgroup && plan_check_cgroup(engine->cgroup, err) < 0) ||
	    engine_terms_from_json(json_get(object, "terms"), &engine->terms, err) < 0)
		return -EINVAL;
	return check_path("the root", engine->root, err);
}

int plan_check_cgroup(const char *path, struct error *err)
{
	autofree char *wrapped = xasprintf("/%s/", path + (path[0] == '/'));

	if (strstr(wrapped, "//") || strstr(wrapped, "/./") || strstr(wrapped, "/../"))
		return error_set(err, EINVAL,
				 "the cgroup \"%.80s\" must be a plain path below the root", path);
	return 0;
}

static int check_engine_parts(const struct plan *plan, struct error *err)
{
	const struct launch_policy *policy = &plan->policy;

	if (plan->engine.id && (policy->grant_count || policy->volume_count || policy->workspace))
		return error_set(err, EINVAL,
				 "an engine's container starts with only what the engine supplies");
	for (size_t i = 0; !plan->engine.id && i < plan->guest.mount_count; i++)
		if (plan_is_bind(&plan->guest.mounts[i]))
			return error_set(err, EINVAL,
					 "\"bind\" is for engines: ask for a mount in \"policy\"");
	return 0;
}

int plan_from_json(json_object *object, struct plan *plan, struct error *err)
{
	static const struct json_key keys[] = {
		{ "name", JSON_STRING },   { "labels", JSON_STRINGS },
		{ "image", JSON_STRING },  { "engine", JSON_OBJECT },
		{ "reads", JSON_STRING },  { "skip_entrypoint", JSON_BOOL },
		{ "sealed", JSON_BOOL },   { "keep", JSON_BOOL },
		{ "policy", JSON_OBJECT }, { "process", JSON_OBJECT },
		{ "guest", JSON_OBJECT },  { NULL },
	};
	json_object *policy = json_get(object, "policy");

	if (json_check_keys(object, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return -EINVAL;
	*plan = (struct plan){
		.name = xstrdup(json_get_string(object, "name", NULL)),
		.labels = json_get_strv(object, "labels"),
		.image = xstrdup(json_get_string(object, "image", NULL)),
		.reads = xstrdup(json_get_string(object, "reads", NULL)),
		.skip_entrypoint = json_get_bool(object, "skip_entrypoint"),
		.sealed = json_get_bool(object, "sealed"),
		.keep = json_get_bool(object, "keep"),
	};
	if (!!plan->image + !!plan->reads + !!json_get(object, "engine") != 1)
		return error_set(err, EINVAL, "a launch needs either \"image\" or \"engine\"");
	if ((plan->name && plan_check_name(plan->name, err) < 0) ||
	    check_labels(plan->labels, err) < 0 ||
	    read_engine(json_get(object, "engine"), &plan->engine, err) < 0 ||
	    (policy && launch_policy_from_json(policy, &(struct path_context){ 0 }, &plan->policy,
					       err) < 0) ||
	    plan_process_from_json(json_get(object, "process"), &plan->process, err) < 0 ||
	    read_guest(json_get(object, "guest"), &plan->guest, err) < 0)
		return -err->code;
	return check_engine_parts(plan, err);
}

bool plan_is_persistent(const struct plan *plan)
{
	return plan->keep || plan->policy.workspace || plan->reads;
}

static json_object *guest_to_json(const struct plan_guest *guest)
{
	json_object *object = json_object_new_object();
	json_object *mounts = json_set_array(object, "mounts");

	for (size_t i = 0; i < guest->mount_count; i++) {
		json_object *mount = json_object_new_object();

		json_set_string(mount, "target", guest->mounts[i].target);
		json_set_string(mount, "type", guest->mounts[i].type);
		json_set_string(mount, "source", guest->mounts[i].source);
		json_set_string(mount, "options", guest->mounts[i].options);
		json_object_array_add(mounts, mount);
	}
	json_set_string(object, "hostname", guest->hostname);
	json_set_string(object, "domainname", guest->domainname);
	if (guest->pids)
		json_set_int(object, "pids", guest->pids);
	json_set_strv(object, "sysctls", guest->sysctls);
	json_set_strv(object, "masked", guest->masked);
	json_set_strv(object, "read_only", guest->read_only);
	json_set_bool(object, "read_only_root", guest->read_only_root);
	json_set_string(object, "seccomp", guest->seccomp);
	return object;
}

static json_object *lasting_part(const struct plan *plan)
{
	json_object *object = json_object_new_object();

	json_set_bool(object, "sealed", plan->sealed);
	json_set_bool(object, "keep", plan->keep);
	json_set(object, "policy", launch_policy_to_json(&plan->policy));
	json_set(object, "process", plan_process_to_json(&plan->process));
	json_set(object, "guest", guest_to_json(&plan->guest));
	return object;
}

json_object *plan_to_spec(const struct plan *plan)
{
	json_object *object = lasting_part(plan);

	json_object_object_del(json_get(object, "process"), "rows");
	json_object_object_del(json_get(object, "process"), "columns");
	json_object_object_del(json_get(object, "guest"), "hostname");
	JSON_FOREACH(mount, json_get(json_get(object, "guest"), "mounts"))
		if (plan_is_bind(&plan->guest.mounts[mount.next - 1]))
			json_object_object_del(mount.value, "source");
	if (plan->engine.id)
		json_set(object, "engine", engine_terms_to_json(&plan->engine.terms));
	return object;
}

json_object *plan_to_json(const struct plan *plan)
{
	json_object *object = lasting_part(plan);

	json_set_string(object, "name", plan->name);
	json_set_strv(object, "labels", plan->labels);
	json_set_string(object, "image", plan->image);
	json_set_string(object, "reads", plan->reads);
	if (plan->engine.id) {
		json_object *engine = json_set_object(object, "engine");

		json_set_string(engine, "id", plan->engine.id);
		json_set_string(engine, "root", plan->engine.root);
		json_set_string(engine, "cgroup", plan->engine.cgroup);
		json_set_bool(engine, "in_pod", plan->engine.in_pod);
		json_set(engine, "terms", engine_terms_to_json(&plan->engine.terms));
	}
	return object;
}

void plan_free(struct plan *plan)
{
	struct plan_guest *guest = &plan->guest;

	for (size_t i = 0; i < guest->mount_count; i++) {
		free(guest->mounts[i].target);
		free(guest->mounts[i].type);
		free(guest->mounts[i].source);
		free(guest->mounts[i].options);
	}
	free(guest->mounts);
	free(guest->hostname);
	free(guest->domainname);
	free(guest->seccomp);
	strv_free(&guest->sysctls);
	strv_free(&guest->masked);
	strv_free(&guest->read_only);
	plan_process_free(&plan->process);
	launch_policy_free(&plan->policy);
	free(plan->engine.id);
	free(plan->engine.root);
	free(plan->engine.cgroup);
	free(plan->image);
	free(plan->reads);
	strv_free(&plan->labels);
	free(plan->name);
	*plan = (struct plan){ 0 };
}
