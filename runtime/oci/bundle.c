#include "runtime/oci/bundle.h"

#include "common/strv.h"
#include "runtime/oci/fields.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/namespaces.h"
#include "runtime/oci/resources.h"
#include "runtime/oci/systemd.h"

#define OWN_ANNOTATIONS "dev.sandboxd."

/* "sandbox" or "container" under Kubernetes and in Podman's pods; otherwise "". */
static const char *role_in_pod(json_object *config)
{
	json_object *annotations = json_get(config, "annotations");

	return json_get_string(
		annotations, "io.kubernetes.cri.container-type",
		json_get_string(annotations, "io.kubernetes.cri-o.ContainerType", ""));
}

/* Ours are the node policy's "engines" section, a key at a time. A misspelt one must not pass. */
static int read_terms(json_object *annotations, json_object *engine, struct error *err)
{
	autojson json_object *section = json_object_new_object();
	struct engine_terms terms = { 0 };
	json_object_iter entry;

	if (!annotations)
		return 0;
	json_object_object_foreachC(annotations, entry) {
		const char *key = after_prefix(entry.key, OWN_ANNOTATIONS);
		const char *text = json_object_get_string(entry.val);

		if (key && (streq(text, "true") || streq(text, "false")))
			json_set_bool(section, key, streq(text, "true"));
		else if (key)
			json_set_string(section, key, text);
	}
	if (engine_terms_from_json(section, &terms, err) < 0)
		return error_wrap(err, "annotations under " OWN_ANNOTATIONS "*");
	json_set(engine, "terms", engine_terms_to_json(&terms));
	return 0;
}

static int read_guest(const struct bundle *bundle, json_object *guest, struct error *err)
{
	json_object *config = bundle->config, *linux_part = json_get(config, "linux"),
		    *sysctls = json_get(linux_part, "sysctl");
	autostrv char **settings = NULL;
	autofree char *filter = NULL;
	autofree char *shared_name = namespaces_hostname(config);

	if (bundle_read_mounts(bundle, guest, err) < 0)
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

	const char *hostname = json_get_string(config, "hostname", "");
	json_set_string(guest, "hostname", *hostname ? hostname : shared_name);
	json_copy(guest, config, "domainname");
	json_set_int(guest, "pids", resources_pids(json_get(linux_part, "resources")));
	json_set_strv(guest, "sysctls", settings);
	json_set(guest, "read_only", json_object_get(json_get(linux_part, "readonlyPaths")));
	json_set_bool(guest, "read_only_root", json_get_bool(json_get(config, "root"), "readonly"));
	json_set_string(guest, "seccomp", filter);
	return 0;
}

static int read_engine(const struct bundle *bundle, const char *id, bool systemd, struct error *err)
{
	const char *path = json_get_string(json_get(bundle->config, "root"), "path", "");
	const char *given = json_get_string(json_get(bundle->config, "linux"), "cgroupsPath", "");
	autofree char *joined = xasprintf("%s/%s", *path == '/' ? "" : bundle->path, path);
	autofree char *resolved = realpath(joined, NULL);
	autofree char *cgroup = NULL;

	if (!resolved)
		return error_set(err, EINVAL, "root.path: there is no folder at %s", joined);
	if (streq(resolved, "/"))
		return error_set(err, EPERM,
				 "root.path: the host's own root is never given to a guest");
	if (!systemd)
		cgroup = *given ? xstrdup(given) : xasprintf("sandbox-runtime-%s", id);
	else if (systemd_locate(given, id, &cgroup, err) < 0)
		return error_wrap(err, "linux.cgroupsPath");

	json_object *engine = json_set_object(bundle->request, "engine");
	json_set_string(engine, "id", id);
	json_set_string(engine, "root", resolved);
	json_set_string(engine, "cgroup", cgroup);
	json_set_bool(engine, "in_pod", streq(role_in_pod(bundle->config), "container"));
	return read_terms(json_get(bundle->config, "annotations"), engine, err);
}

static int translate(struct bundle *bundle, const char *id, bool systemd, struct error *err)
{
	json_object *config = bundle->config;
	json_object *resources = json_get(json_get(config, "linux"), "resources");

	if (fields_check(config, "", err) < 0)
		return -err->code;
	if (!after_prefix(json_get_string(config, "ociVersion", ""), "1."))
		return error_set(err, ENOTSUP, "ociVersion \"%s\" is not 1.x",
				 json_get_string(config, "ociVersion", ""));

	bundle->is_pause = streq(role_in_pod(config), "sandbox");
	bundle->request = json_object_new_object();
	json_set(bundle->request, "policy", resources_ceilings(resources));
	if (namespaces_check(config, err) < 0 || hooks_check(json_get(config, "hooks"), err) < 0 ||
	    read_engine(bundle, id, systemd, err) < 0 ||
	    bundle_read_process(json_get(config, "process"),
				json_set_object(bundle->request, "process"), err) < 0 ||
	    read_guest(bundle, json_set_object(bundle->request, "guest"), err) < 0)
		return -err->code;
	return plan_from_json(bundle->request, &bundle->plan, err);
}

int bundle_load(const char *path, const char *id, bool systemd, struct bundle *bundle,
		struct error *err)
{
	bundle->path = realpath(path, NULL);
	autofree char *file = xasprintf("%s/config.json", bundle->path ?: path);
	int result = json_load(AT_FDCWD, file, OCI_MAX_FILE, &bundle->config, err);

	/* Engines would take the usual words for a missing command, and report 127. */
	if (result == -ENOENT || (result == 0 && !bundle->path)) {
		error_set(err, EINVAL, "%s was not found", file);
		return error_hint(
			err,
			"name a bundle with --bundle, or write one with: sandbox-runtime spec");
	}
	if (result == 0 && translate(bundle, id, systemd, err) < 0)
		return error_wrap(err, "config.json");
	return result;
}

void bundle_free(struct bundle *bundle)
{
	free(take(bundle->path));
	json_free(&bundle->config);
	json_free(&bundle->request);
	plan_free(&bundle->plan);
}
