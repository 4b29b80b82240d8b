#include "runtime/oci/fields.h"

enum treatment {
	PARTS, /* each of its members has a row */
	HOST,
	GUEST,
	IGNORED,
	REFUSED,
};

#define REQUIRED true

/* clang-format off */
static const struct field {
	const char *path;
	enum json_kind kind;
	enum treatment treatment;
	const char *note; /* of a refusal, its reason */
	bool required;
} fields[] = {
	{ "ociVersion", JSON_STRING, HOST, "Any 1.x.", REQUIRED },
	{ "root", JSON_OBJECT, PARTS, NULL, REQUIRED },
	{ "root.path", JSON_STRING, HOST, "A live mount, or packed and hashed.", REQUIRED },
	{ "root.readonly", JSON_BOOL, HOST },
	{ "mounts", JSON_OBJECTS, PARTS },
	{ "mounts[].destination", JSON_STRING, GUEST, NULL, REQUIRED },
	{ "mounts[].type", JSON_STRING, GUEST, "All but a bind are the guest's own: proc, sysfs, tmpfs, devpts, mqueue or cgroup." },
	{ "mounts[].source", JSON_STRING, HOST, "A bind's source must pass the node policy." },
	{ "mounts[].options", JSON_STRINGS, HOST, "The host enforces a bind's `ro`; the guest applies the rest." },
	{ "mounts[].uidMappings", JSON_OBJECTS, REFUSED, "a mount shows the host's owners as they are" },
	{ "mounts[].gidMappings", JSON_OBJECTS, REFUSED, "a mount shows the host's owners as they are" },
	{ "hostname", JSON_STRING, GUEST },
	{ "domainname", JSON_STRING, GUEST },
	{ "annotations", JSON_STRING_MAP, HOST, "Some narrow a launch. None widens one." },

	{ "process", JSON_OBJECT, PARTS, NULL, REQUIRED },
	{ "process.args", JSON_STRINGS, GUEST, NULL, REQUIRED },
	{ "process.env", JSON_STRINGS, GUEST },
	{ "process.cwd", JSON_STRING, GUEST, NULL, REQUIRED },
	{ "process.terminal", JSON_BOOL, GUEST },
	{ "process.consoleSize", JSON_OBJECT, GUEST },
	{ "process.user", JSON_OBJECT, PARTS },
	{ "process.user.uid", JSON_INT, GUEST },
	{ "process.user.gid", JSON_INT, GUEST },
	{ "process.user.umask", JSON_INT, GUEST },
	{ "process.user.additionalGids", JSON_INTS, GUEST },
	{ "process.user.username", JSON_STRING, IGNORED, "It is for Windows." },
	{ "process.capabilities", JSON_OBJECT, GUEST, "They give power over the guest's kernel only." },
	{ "process.rlimits", JSON_OBJECTS, GUEST },
	{ "process.noNewPrivileges", JSON_BOOL, GUEST },
	{ "process.oomScoreAdj", JSON_INT, HOST, "For the VMM, if the runtime may set it; and in the guest too." },
	{ "process.apparmorProfile", JSON_STRING, IGNORED, "The workload makes no call to the host's kernel." },
	{ "process.selinuxLabel", JSON_STRING, IGNORED, "Likewise." },
	{ "process.scheduler", JSON_OBJECT, IGNORED, "The guest schedules only this container." },
	{ "process.ioPriority", JSON_OBJECT, IGNORED, "Likewise." },
	{ "process.execCPUAffinity", JSON_OBJECT, IGNORED, "It names the host's CPUs." },
	{ "process.commandLine", JSON_STRING, IGNORED, "It is for Windows." },

	{ "hooks", JSON_OBJECT, PARTS },
	{ "hooks.prestart", JSON_OBJECTS, HOST },
	{ "hooks.createRuntime", JSON_OBJECTS, HOST },
	{ "hooks.createContainer", JSON_OBJECTS, HOST, "In the stand-in's namespaces. The guest sees what it writes to a live root, and not what it mounts." },
	{ "hooks.startContainer", JSON_OBJECTS, GUEST, "As an exec, so a sealed container refuses it." },
	{ "hooks.poststart", JSON_OBJECTS, HOST },
	{ "hooks.poststop", JSON_OBJECTS, HOST },

	{ "linux", JSON_OBJECT, PARTS, NULL, REQUIRED },
	{ "linux.namespaces", JSON_OBJECTS, PARTS },
	{ "linux.namespaces[].type", JSON_STRING, HOST, "Pid, mount, network, IPC and UTS must be listed; a user namespace must not.", REQUIRED },
	{ "linux.namespaces[].path", JSON_STRING, HOST, "Not the host's own, and not for pid or mount. Only the network and the host name are then shared." },
	{ "linux.uidMappings", JSON_OBJECTS, REFUSED, "no user of a guest's is a user of the host's, so it takes no user namespace" },
	{ "linux.gidMappings", JSON_OBJECTS, REFUSED, "no user of a guest's is a user of the host's, so it takes no user namespace" },
	{ "linux.timeOffsets", JSON_OBJECT, REFUSED, "a guest's clocks start when it boots" },
	{ "linux.devices", JSON_OBJECTS, GUEST, "Only those that the guest's kernel has itself. A privileged container's others are left out; anyone else's are refused." },
	{ "linux.netDevices", JSON_OBJECT, REFUSED, "host devices are never passed to a guest" },
	{ "linux.cgroupsPath", JSON_STRING, HOST, "A path, or with `--systemd-cgroup` SLICE:PREFIX:NAME." },
	{ "linux.sysctl", JSON_STRING_MAP, GUEST, "Never on the host, so a pod's are not applied." },
	{ "linux.maskedPaths", JSON_STRINGS, GUEST },
	{ "linux.readonlyPaths", JSON_STRINGS, GUEST },
	{ "linux.rootfsPropagation", JSON_STRING, IGNORED, "No mount propagates between kernels." },
	{ "linux.mountLabel", JSON_STRING, IGNORED, "The guest has no SELinux." },
	{ "linux.personality", JSON_OBJECT, IGNORED, "The guest runs x86-64 programs only." },
	{ "linux.memoryPolicy", JSON_OBJECT, IGNORED, "It names the host's NUMA nodes." },
	{ "linux.intelRdt", JSON_OBJECT, REFUSED, "cache and memory bandwidth are not partitioned" },
	{ "linux.seccomp", JSON_OBJECT, PARTS },
	{ "linux.seccomp.defaultAction", JSON_STRING, GUEST, NULL, REQUIRED },
	{ "linux.seccomp.defaultErrnoRet", JSON_INT, GUEST },
	{ "linux.seccomp.syscalls", JSON_OBJECTS, GUEST, "Any action but `SCMP_ACT_NOTIFY`." },
	{ "linux.seccomp.architectures", JSON_STRINGS, IGNORED, "The guest runs x86-64 programs only." },
	{ "linux.seccomp.flags", JSON_STRINGS, IGNORED },
	{ "linux.seccomp.listenerPath", JSON_STRING, REFUSED, "no descriptor passes from a guest to the host" },
	{ "linux.seccomp.listenerMetadata", JSON_STRING, IGNORED },

	{ "linux.resources", JSON_OBJECT, PARTS },
	{ "linux.resources.devices", JSON_OBJECTS, IGNORED, "No host device can be reached. A rule that allows all marks a container as privileged." },
	{ "linux.resources.memory", JSON_OBJECT, PARTS },
	{ "linux.resources.memory.limit", JSON_INT, HOST, "It covers the VMM. With none, the node's default applies." },
	{ "linux.resources.memory.reservation", JSON_INT, HOST },
	{ "linux.resources.memory.swap", JSON_INT, IGNORED, "A sandbox never swaps." },
	{ "linux.resources.memory.swappiness", JSON_INT, IGNORED, "Likewise." },
	{ "linux.resources.memory.kernel", JSON_INT, IGNORED, "The guest's kernel counts against `limit`." },
	{ "linux.resources.memory.kernelTCP", JSON_INT, IGNORED, "Likewise." },
	{ "linux.resources.memory.useHierarchy", JSON_BOOL, IGNORED },
	{ "linux.resources.memory.checkBeforeUpdate", JSON_BOOL, IGNORED, "`update` always checks." },
	{ "linux.resources.memory.disableOOMKiller", JSON_BOOL, REFUSED, "a guest that ran out of memory would hang" },
	{ "linux.resources.cpu", JSON_OBJECT, PARTS },
	{ "linux.resources.cpu.quota", JSON_INT, HOST, "It also sets the number of vCPUs. With none, the node's default applies." },
	{ "linux.resources.cpu.period", JSON_INT, HOST, "The same share is enforced over 100 ms." },
	{ "linux.resources.cpu.shares", JSON_INT, HOST },
	{ "linux.resources.cpu.cpus", JSON_STRING, HOST },
	{ "linux.resources.cpu.mems", JSON_STRING, HOST },
	{ "linux.resources.cpu.burst", JSON_INT, IGNORED },
	{ "linux.resources.cpu.idle", JSON_INT, IGNORED },
	{ "linux.resources.cpu.realtimeRuntime", JSON_INT, IGNORED, "A VMM is never a real-time process." },
	{ "linux.resources.cpu.realtimePeriod", JSON_INT, IGNORED, "Likewise." },
	{ "linux.resources.pids", JSON_OBJECT, PARTS },
	{ "linux.resources.pids.limit", JSON_INT, GUEST, "A guest's processes cost the host nothing beyond its memory and CPU." },
	{ "linux.resources.blockIO", JSON_OBJECT, PARTS },
	{ "linux.resources.blockIO.throttleReadBpsDevice", JSON_OBJECTS, HOST },
	{ "linux.resources.blockIO.throttleWriteBpsDevice", JSON_OBJECTS, HOST },
	{ "linux.resources.blockIO.throttleReadIOPSDevice", JSON_OBJECTS, HOST },
	{ "linux.resources.blockIO.throttleWriteIOPSDevice", JSON_OBJECTS, HOST },
	{ "linux.resources.blockIO.weight", JSON_INT, IGNORED },
	{ "linux.resources.blockIO.leafWeight", JSON_INT, IGNORED },
	{ "linux.resources.blockIO.weightDevice", JSON_OBJECTS, IGNORED },
	{ "linux.resources.hugepageLimits", JSON_OBJECTS, IGNORED, "A guest gets none of the host's huge pages." },
	{ "linux.resources.rdma", JSON_OBJECT, IGNORED, "No host device can be reached." },
	{ "linux.resources.network", JSON_OBJECT, IGNORED },
	{ "linux.resources.unified", JSON_STRING_MAP, HOST, "On cgroup v2, but for the files that hold a ceiling." },

	{ "windows", JSON_OBJECT, REFUSED, "it is for another platform" },
	{ "solaris", JSON_OBJECT, REFUSED, "it is for another platform" },
	{ "freebsd", JSON_OBJECT, REFUSED, "it is for another platform" },
	{ "zos", JSON_OBJECT, REFUSED, "it is for another platform" },
	{ "vm", JSON_OBJECT, REFUSED, "a bundle never chooses the VMM, the kernel or its parameters" },
};
/* clang-format on */

/* Engines write out the zero values of some fields that they do not use. */
static bool is_set(json_object *value)
{
	if (json_object_is_type(value, json_type_object))
		return json_object_object_length(value) > 0;
	if (json_object_is_type(value, json_type_array))
		return json_length(value) > 0;
	return json_object_get_boolean(value);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the table */
static int check_field(json_object *object, const struct field *field, const char *name,
		       struct error *err)
{
	const struct json_key keys[] = { { name, field->kind, field->required }, { NULL } };
	json_object *value = json_get(object, name);

	if (json_check_keys(object, keys, JSON_IGNORE_UNKNOWN, err) < 0)
		return name == field->path ? -err->code
					   : error_wrap(err, "%.*s", (int)(name - field->path - 1),
							field->path);
	if (field->treatment == REFUSED && is_set(value))
		return error_set(err, ENOTSUP, "%s is refused: %s", field->path, field->note);
	if (field->treatment != PARTS || !value)
		return 0;

	autofree char *prefix =
		xasprintf(field->kind == JSON_OBJECT ? "%s." : "%s[].", field->path);
	JSON_FOREACH(item, value)
		if (fields_check(item.value, prefix, err) < 0)
			return -err->code;
	return field->kind == JSON_OBJECT ? fields_check(value, prefix, err) : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the table */
int fields_check(json_object *object, const char *prefix, struct error *err)
{
	for (const struct field *field = fields; field < fields + ARRAY_LEN(fields); field++) {
		const char *name = after_prefix(field->path, prefix);

		if (name && !strchr(name, '.') && check_field(object, field, name, err) < 0)
			return -err->code;
	}
	return 0;
}

void fields_print(FILE *out)
{
	static const char *const names[] = {
		[HOST] = "host", [GUEST] = "guest", [IGNORED] = "ignored", [REFUSED] = "refused"
	};

	fputs("| Field | Class | Note |\n|---|---|---|\n", out);
	for (const struct field *field = fields; field < fields + ARRAY_LEN(fields); field++)
		if (field->treatment != PARTS)
			fprintf(out,
				field->treatment == REFUSED ? "| `%s` | %s | Because %s. |\n"
							    : "| `%s` | %s | %s |\n",
				field->path, names[field->treatment], field->note ?: "");
}
