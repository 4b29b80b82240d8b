/* features and fields: what this runtime honours, from the tables that it works from. */
#include "common/mount_options.h"
#include "common/strv.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/fields.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/namespaces.h"

static void describe_linux(json_object *linux_part)
{
	static const char *const absent[] = { "apparmor", "selinux", "intelRdt", "netDevices" };
	autostrv char **capabilities = bundle_capability_names();
	json_object *namespaces = json_set_array(linux_part, "namespaces");
	json_object *cgroup = json_set_object(linux_part, "cgroup");

	for (const struct namespace_kind *kind = namespace_kinds; kind->name; kind++)
		if (kind->flag)
			json_object_array_add(namespaces, json_object_new_string(kind->name));
	json_set_strv(linux_part, "capabilities", capabilities);
	json_set_bool(cgroup, "v1", true);
	json_set_bool(cgroup, "v2", true);
	json_set_bool(cgroup, "systemd", true);
	json_set_bool(cgroup, "systemdUser", false);
	json_set_bool(cgroup, "rdma", false);
	bundle_describe_seccomp(json_set_object(linux_part, "seccomp"));
	for (size_t i = 0; i < ARRAY_LEN(absent); i++)
		json_set_bool(json_set_object(linux_part, absent[i]), "enabled", false);
	json_set_bool(json_set_object(json_set_object(linux_part, "mountExtensions"), "idmap"),
		      "enabled", false);
}

int command_features(struct invocation *call UNUSED, struct error *err UNUSED)
{
	autojson json_object *features = json_object_new_object();

	json_set_string(features, "ociVersionMin", "1.0.0");
	json_set_string(features, "ociVersionMax", OCI_VERSION);

	json_object *hooks = json_set_array(features, "hooks");
	for (const char *const *stage = hook_stages; *stage; stage++)
		json_object_array_add(hooks, json_object_new_string(*stage));

	json_object *options = json_set_array(features, "mountOptions");
	for (const struct mount_option *option = mount_option_table; option->name; option++)
		json_object_array_add(options, json_object_new_string(option->name));

	describe_linux(json_set_object(features, "linux"));
	json_set_string(json_set_object(features, "annotations"), "dev.sandboxd.version",
			SANDBOXD_VERSION);
	puts(json_pretty(features));
	return EXIT_SUCCESS;
}

int command_fields(struct invocation *call UNUSED, struct error *err UNUSED)
{
	fields_print(stdout);
	return EXIT_SUCCESS;
}
