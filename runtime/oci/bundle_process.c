#include "common/strv.h"
#include "common/wire.h"
#include "runtime/oci/bundle.h"

/* Each in the order of Linux's numbers. */
static const char *const capabilities[] = {
	"CHOWN",
	"DAC_OVERRIDE",
	"DAC_READ_SEARCH",
	"FOWNER",
	"FSETID",
	"KILL",
	"SETGID",
	"SETUID",
	"SETPCAP",
	"LINUX_IMMUTABLE",
	"NET_BIND_SERVICE",
	"NET_BROADCAST",
	"NET_ADMIN",
	"NET_RAW",
	"IPC_LOCK",
	"IPC_OWNER",
	"SYS_MODULE",
	"SYS_RAWIO",
	"SYS_CHROOT",
	"SYS_PTRACE",
	"SYS_PACCT",
	"SYS_ADMIN",
	"SYS_BOOT",
	"SYS_NICE",
	"SYS_RESOURCE",
	"SYS_TIME",
	"SYS_TTY_CONFIG",
	"MKNOD",
	"LEASE",
	"AUDIT_WRITE",
	"AUDIT_CONTROL",
	"SETFCAP",
	"MAC_OVERRIDE",
	"MAC_ADMIN",
	"SYSLOG",
	"WAKE_ALARM",
	"BLOCK_SUSPEND",
	"AUDIT_READ",
	"PERFMON",
	"BPF",
	"CHECKPOINT_RESTORE",
	NULL,
};
static const char *const resources[] = {
	"CPU", "FSIZE", "DATA",       "STACK",    "CORE", "RSS",    "NPROC",  "NOFILE", "MEMLOCK",
	"AS",  "LOCKS", "SIGPENDING", "MSGQUEUE", "NICE", "RTPRIO", "RTTIME", NULL,
};

static int number_of(const char *const *names, const char *prefix, const char *text)
{
	const char *name = after_prefix(text, prefix);

	for (int i = 0; name && names[i]; i++)
		if (streq(names[i], name))
			return i;
	return -1;
}

char **bundle_capability_names(void)
{
	char **names = NULL;

	for (const char *const *name = capabilities; *name; name++)
		strv_addf(&names, "CAP_%s", *name);
	return names;
}

/* The specification says that a capability that is not known must not be an error. */
static int read_capabilities(json_object *sets, json_object *out, struct error *err)
{
	static const struct json_key keys[WIRE_CAPABILITY_SETS + 1] = {
		[WIRE_BOUNDING] = { "bounding", JSON_STRINGS },
		[WIRE_EFFECTIVE] = { "effective", JSON_STRINGS },
		[WIRE_PERMITTED] = { "permitted", JSON_STRINGS },
		[WIRE_INHERITABLE] = { "inheritable", JSON_STRINGS },
		[WIRE_AMBIENT] = { "ambient", JSON_STRINGS },
	};
	json_object *masks = json_set_array(out, "capabilities");

	if (json_check_keys(sets, keys, JSON_IGNORE_UNKNOWN, err) < 0)
		return error_wrap(err, "process.capabilities");
	for (const struct json_key *key = keys; key->name; key++) {
		int64_t mask = 0;

		JSON_FOREACH(name, json_get(sets, key->name)) {
			int bit =
				number_of(capabilities, "CAP_", json_object_get_string(name.value));

			mask |= bit < 0 ? 0 : INT64_C(1) << bit;
		}
		json_object_array_add(masks, json_object_new_int64(mask));
	}
	return 0;
}

static int read_rlimits(json_object *rlimits, json_object *out, struct error *err)
{
	static const struct json_key keys[] = {
		{ "type", JSON_STRING, true },
		{ "soft", JSON_INT, true },
		{ "hard", JSON_INT, true },
		{ NULL },
	};
	json_object *list = json_set_array(out, "rlimits");

	JSON_FOREACH(limit, rlimits) {
		const char *type = json_get_string(limit.value, "type", "");
		int resource = number_of(resources, "RLIMIT_", type);

		if (json_check_keys(limit.value, keys, JSON_IGNORE_UNKNOWN, err) < 0)
			return error_wrap(err, "process.rlimits");
		if (resource < 0)
			return error_set(err, EINVAL, "process.rlimits: there is no %s", type);

		json_object *entry = json_object_new_object();
		json_set_int(entry, "resource", resource);
		json_copy(entry, limit.value, "soft");
		json_copy(entry, limit.value, "hard");
		json_object_array_add(list, entry);
	}
	return 0;
}

static int read_user(json_object *user, json_object *out, struct error *err)
{
	uint64_t uid = json_get_int(user, "uid", 0), gid = json_get_int(user, "gid", 0);

	if (uid >= UINT32_MAX || gid >= UINT32_MAX)
		return error_set(err, EINVAL, "process.user: the uid or the gid is out of range");

	autofree char *ids = xasprintf("%u:%u", (unsigned)uid, (unsigned)gid);
	json_set_string(out, "user", ids);
	json_set(out, "groups", json_object_get(json_get(user, "additionalGids")));
	json_copy(out, user, "umask");
	return 0;
}

int bundle_read_process(json_object *process, json_object *out, struct error *err)
{
	json_object *size = json_get(process, "consoleSize");

	if (json_length(json_get(process, "args")) == 0)
		return error_set(err, EINVAL, "process.args is empty");

	/* Of two values for one name the last counts, as it does with runc. */
	autostrv char **env = NULL;
	JSON_FOREACH(entry, json_get(process, "env"))
		strv_set_env(&env, json_object_get_string(entry.value));

	json_copy(out, process, "args");
	json_set_strv(out, "env", env);
	json_copy(out, process, "cwd");
	json_copy(out, process, "terminal");
	json_set_bool(out, "stdin", true);
	json_set_bool(out, "no_new_privileges", json_get_bool(process, "noNewPrivileges"));
	json_set_int(out, "oom_score_adj", json_get_int(process, "oomScoreAdj", 0));
	json_set_int(out, "rows", json_get_int(size, "height", 0));
	json_set_int(out, "columns", json_get_int(size, "width", 0));
	if (read_user(json_get(process, "user"), out, err) < 0 ||
	    read_rlimits(json_get(process, "rlimits"), out, err) < 0)
		return -EINVAL;
	return read_capabilities(json_get(process, "capabilities"), out, err);
}
