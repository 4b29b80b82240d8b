#include "runtime/oci/bundle.h"

#include "common/strv.h"
#include "policy/plan.h"

#define CONFIG_LIMIT (4 * MIB)
#define DEFAULT_CPU_PERIOD 100000

/* The specification tells runtimes to ignore keys that they do not know. */
static int check(json_object *object, const char *what, const struct json_key *keys,
		 struct error *err)
{
	return json_check_keys(object, keys, JSON_IGNORE_UNKNOWN, err) < 0
		       ? error_wrap(err, "%s", what)
		       : 0;
}

static int check_namespaces(json_object *namespaces, struct error *err)
{
	static const struct json_key keys[] = { { "type", JSON_STRING, true },
						{ "path", JSON_STRING },
						{ NULL } };
	static const char *const needed[] = { "pid", "network", "ipc", "mount" };
	autostrv char **types = NULL;

	JSON_FOREACH(entry, namespaces) {
		const char *type = json_get_string(entry.value, "type", "");

		if (check(entry.value, "linux.namespaces", keys, err) < 0)
			return -EINVAL;
		if (*json_get_string(entry.value, "path", "") || streq(type, "user"))
			return error_set(
				err, ENOTSUP,
				"linux.namespaces: a guest has its own kernel, so it cannot be put "
				"in a %s namespace of the host's",
				type);
		strv_add(&types, type);
	}
	for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
		if (strv_contains(types, needed[i]))
			continue;
		error_set(err, ENOTSUP,
			  "linux.namespaces: the host's %s namespace is never shared with a guest",
			  needed[i]);
		return error_hint(err, "drop the option that asks for it, such as --net-host");
	}
	return 0;
}

static int check_absent(json_object *config, struct error *err)
{
	json_object *hooks = json_get(config, "hooks");

	if (json_length(json_get(json_get(config, "linux"), "devices")) > 0)
		return error_set(err, ENOTSUP,
				 "linux.devices: host devices are never passed to a guest");
	if (!hooks)
		return 0;

	json_object_iter hook;
	json_object_object_foreachC(hooks, hook) {
		if (json_length(hook.val) > 0)
			return error_set(err, ENOTSUP, "hooks.%s: hooks are not supported",
					 hook.key);
	}
	return 0;
}

static int read_mount(json_object *mount, json_object *mounts, struct error *err)
{
	static const struct json_key keys[] = {
		{ "destination", JSON_STRING, true },
		{ "type", JSON_STRING },
		{ "source", JSON_STRING },
		{ "options", JSON_STRINGS },
		{ NULL },
	};
	const char *target = json_get_string(mount, "destination", ""),
		   *type = json_get_string(mount, "type", "");
	autostrv char **options = json_get_strv(mount, "options");
	autobuf struct buf joined = { 0 };

	if (check(mount, "mounts", keys, err) < 0)
		return -EINVAL;
	if (streq(type, "bind") || strv_contains(options, "bind") ||
	    strv_contains(options, "rbind")) {
		error_set(err, ENOTSUP,
			  "cannot mount %s: bind mounts are not supported under an engine", target);
		return error_hint(err, "leave it out, or use: sandboxctl run --mount");
	}
	STRV_FOREACH(option, options)
		buf_printf(&joined, "%s%s", joined.length ? "," : "", *option);

	json_object *entry = json_object_new_object();
	json_set_string(entry, "target", target);
	json_set_string(entry, "type", type);
	json_copy(entry, mount, "source");
	json_set_string(entry, "options", buf_text(&joined));
	json_object_array_add(mounts, entry);
	return 0;
}

static int read_guest(json_object *config, json_object *guest, struct error *err)
{
	json_object *linux_part = json_get(config, "linux"),
		    *sysctls = json_get(linux_part, "sysctl");
	json_object *mounts = json_set_array(guest, "mounts");
	autostrv char **settings = NULL;
	autofree char *filter = NULL;

	JSON_FOREACH(mount, json_get(config, "mounts"))
		if (read_mount(mount.value, mounts, err) < 0)
			return -err->code;
	if (json_get(linux_part, "seccomp") &&
	    bundle_read_seccomp(json_get(linux_part, "seccomp"), &filter, err) < 0)
		return error_wrap(err, "linux.seccomp");
	if (sysctls) {
		json_object_iter entry;

		json_object_object_foreachC(sysctls, entry) {
			strv_addf(&settings, "%s=%s", entry.key, json_object_get_string(entry.val));
		}
	}
	json_copy(guest, config, "hostname");
	json_set_strv(guest, "sysctls", settings);
	json_set(guest, "masked", json_object_get(json_get(linux_part, "maskedPaths")));
	json_set(guest, "read_only", json_object_get(json_get(linux_part, "readonlyPaths")));
	json_set_bool(guest, "read_only_root", json_get_bool(json_get(config, "root"), "readonly"));
	json_set_string(guest, "seccomp", filter);
	return 0;
}

/* A limit that is absent, zero or -1 leaves the node's default. */
static int read_ceilings(json_object *resources, json_object *plan, struct error *err)
{
	static const struct json_key keys[] = { { "memory", JSON_OBJECT },
						{ "cpu", JSON_OBJECT },
						{ NULL } };
	static const struct json_key limit_keys[] = {
		{ "limit", JSON_INT },
		{ "quota", JSON_INT },
		{ "period", JSON_INT },
		{ NULL },
	};
	json_object *memory = json_get(resources, "memory"), *cpu = json_get(resources, "cpu");
	int64_t quota = json_get_int(cpu, "quota", 0), period = json_get_int(cpu, "period", 0);
	struct launch_policy policy = { .ceilings.memory =
						MAX(json_get_int(memory, "limit", 0), 0) };

	if (check(resources, "linux.resources", keys, err) < 0 ||
	    check(memory, "linux.resources.memory", limit_keys, err) < 0 ||
	    check(cpu, "linux.resources.cpu", limit_keys, err) < 0)
		return -EINVAL;
	if (quota > 0)
		policy.ceilings.millicpus = MAX(MIN(quota, INT64_MAX / 1000) * 1000 /
							(period > 0 ? period : DEFAULT_CPU_PERIOD),
						1);
	json_set(plan, "policy", launch_policy_to_json(&policy));
	return 0;
}

static int read_engine(const struct bundle *bundle, const char *id, struct error *err)
{
	static const struct json_key keys[] = { { "path", JSON_STRING, true },
						{ "readonly", JSON_BOOL },
						{ NULL } };
	json_object *root = json_get(bundle->config, "root");
	const char *path = json_get_string(root, "path", "");
	const char *cgroup = json_get_string(json_get(bundle->config, "linux"), "cgroupsPath", "");
	autofree char *joined = xasprintf("%s/%s", *path == '/' ? "" : bundle->path, path);
	autofree char *resolved = NULL;

	if (check(root, "root", keys, err) < 0)
		return -EINVAL;
	if (!(resolved = realpath(joined, NULL)))
		return error_set(err, EINVAL, "root.path: there is no folder at %s", joined);
	if (streq(resolved, "/"))
		return error_set(err, EPERM,
				 "root.path: the host's own root is never given to a guest");

	json_object *engine = json_set_object(bundle->plan, "engine");
	json_set_string(engine, "id", id);
	json_set_string(engine, "root", resolved);
	json_set_string(engine, "cgroup", *cgroup ? cgroup : NULL);
	return 0;
}

static int translate(struct bundle *bundle, const char *id, struct error *err)
{
	static const struct json_key keys[] = {
		{ "ociVersion", JSON_STRING, true },
		{ "root", JSON_OBJECT, true },
		{ "process", JSON_OBJECT, true },
		{ "linux", JSON_OBJECT, true },
		{ "hostname", JSON_STRING },
		{ "mounts", JSON_OBJECTS },
		{ "hooks", JSON_OBJECT },
		{ "annotations", JSON_STRING_MAP },
		{ NULL },
	};
	static const struct json_key linux_keys[] = {
		{ "namespaces", JSON_OBJECTS },
		{ "devices", JSON_OBJECTS },
		{ "cgroupsPath", JSON_STRING },
		{ "resources", JSON_OBJECT },
		{ "sysctl", JSON_STRING_MAP },
		{ "seccomp", JSON_OBJECT },
		{ "maskedPaths", JSON_STRINGS },
		{ "readonlyPaths", JSON_STRINGS },
		{ NULL },
	};
	json_object *config = bundle->config, *linux_part = json_get(config, "linux");
	CLEANUP(plan_free) struct plan validated = { 0 };

	if (json_check_keys(config, keys, JSON_IGNORE_UNKNOWN, err) < 0 ||
	    check(linux_part, "linux", linux_keys, err) < 0)
		return -EINVAL;
	if (!after_prefix(json_get_string(config, "ociVersion", ""), "1."))
		return error_set(err, ENOTSUP, "ociVersion \"%s\" is not 1.x",
				 json_get_string(config, "ociVersion", ""));

	bundle->plan = json_object_new_object();
	if (check_namespaces(json_get(linux_part, "namespaces"), err) < 0 ||
	    check_absent(config, err) < 0 || read_engine(bundle, id, err) < 0 ||
	    read_ceilings(json_get(linux_part, "resources"), bundle->plan, err) < 0 ||
	    bundle_read_process(json_get(config, "process"),
				json_set_object(bundle->plan, "process"), err) < 0 ||
	    read_guest(config, json_set_object(bundle->plan, "guest"), err) < 0)
		return -err->code;
	return plan_from_json(bundle->plan, &validated, err);
}

int bundle_load(const char *path, const char *id, struct bundle *bundle, struct error *err)
{
	bundle->path = realpath(path, NULL);
	autofree char *file = xasprintf("%s/config.json", bundle->path ?: path);
	int result = json_load(AT_FDCWD, file, CONFIG_LIMIT, &bundle->config, err);

	/* Engines would take the usual words for a missing command, and report 127. */
	if (result == -ENOENT || (result == 0 && !bundle->path)) {
		error_set(err, EINVAL, "%s was not found", file);
		return error_hint(
			err,
			"name a bundle with --bundle, or write one with: sandbox-runtime spec");
	}
	if (result == 0 && translate(bundle, id, err) < 0)
		return error_wrap(err, "%s", file);
	return result;
}

void bundle_free(struct bundle *bundle)
{
	free(take(bundle->path));
	json_free(&bundle->config);
	json_free(&bundle->plan);
}
