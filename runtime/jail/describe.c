#include "runtime/jail/describe.h"

#include <inttypes.h>
#include <linux/capability.h>

#include "common/landlock.h"

static void set_hex(json_object *object, const char *key, uint64_t number)
{
	autofree char *text = xasprintf("%#" PRIx64, number);

	json_set_string(object, key, text);
}

static json_object *describe_rule(const struct filter_rule *rule)
{
	static const char *const comparisons[_SCMP_CMP_MAX] = {
		[SCMP_CMP_NE] = "!=",        [SCMP_CMP_LT] = "<",  [SCMP_CMP_LE] = "<=",
		[SCMP_CMP_EQ] = "==",        [SCMP_CMP_GE] = ">=", [SCMP_CMP_GT] = ">",
		[SCMP_CMP_MASKED_EQ] = "==",
	};
	const bool masked = rule->arg.op == SCMP_CMP_MASKED_EQ;
	json_object *entry = json_object_new_object();

	json_set_string(entry, "name", rule->syscall);
	json_set_bool(entry, "allowed", rule->error == 0);
	if (rule->error > 0)
		json_set_string(entry, "error", strerrorname_np(rule->error));
	if (!rule->arg.op)
		return entry;

	json_object *when = json_set_object(entry, "when");
	json_set_int(when, "argument", rule->arg.arg);
	if (masked)
		set_hex(when, "mask", rule->arg.datum_a);
	json_set_string(when, "is", comparisons[rule->arg.op]);
	set_hex(when, "value", masked ? rule->arg.datum_b : rule->arg.datum_a);
	json_set_string(when, "meaning", rule->label);
	return entry;
}

static void describe_filter(const struct filter_rule *rules, json_object *component)
{
	json_object *syscalls = json_set_array(component, "syscalls");
	json_object *ioctls = json_set_array(component, "ioctls");

	for (const struct filter_rule *rule = rules; rule->syscall; rule++) {
		json_object *entry = describe_rule(rule);
		const char *number = json_get_string(json_get(entry, "when"), "value", "any");

		json_object_array_add(syscalls, entry);
		if (streq(rule->syscall, "ioctl") && rule->error == 0)
			json_object_array_add(ioctls,
					      json_object_new_string(rule->label ?: number));
	}
}

static void describe_paths(const struct jail *jail, json_object *component)
{
	json_object *paths = json_set_array(component, "paths");
	json_object *devices = json_set_array(component, "devices");

	for (const struct jail_path *path = jail->paths; path < jail->paths + jail->path_count;
	     path++) {
		if (path->flags & JAIL_OPTIONAL && access(path->source, F_OK) < 0)
			continue;
		if (path->flags & JAIL_DEVICE) {
			json_object_array_add(devices, json_object_new_string(path->source));
			continue;
		}

		json_object *entry = json_object_new_object();
		json_set_string(entry, "source", path->source);
		json_set_string(entry, "target", path->target ?: path->source);
		json_set_string(entry, "access",
				path->flags & JAIL_WRITE     ? "write"
				: path->flags & JAIL_EXECUTE ? "execute"
							     : "read");
		json_object_array_add(paths, entry);
	}
}

static void describe_privileges(const struct jail *jail, json_object *component)
{
	static const char *const names[] = { [CAP_CHOWN] = "CAP_CHOWN",
					     [CAP_DAC_OVERRIDE] = "CAP_DAC_OVERRIDE",
					     [CAP_FOWNER] = "CAP_FOWNER",
					     [CAP_FSETID] = "CAP_FSETID" };
	json_object *privileges = json_set_object(component, "privileges");
	json_object *capabilities = json_set_array(privileges, "capabilities");
	uint32_t kept = jail_capabilities(jail);

	for (unsigned bit = 0; bit < 32; bit++) {
		autofree char *number = xasprintf("%u", bit);
		const char *name = bit < ARRAY_LEN(names) ? names[bit] : NULL;

		if (kept & 1U << bit)
			json_object_array_add(capabilities, json_object_new_string(name ?: number));
	}
	json_set_bool(privileges, "jailed", true);
	json_set_string(privileges, "user", geteuid() == 0 && jail->uid ? "own" : "operator");
	json_set_bool(privileges, "landlock", landlock_available());
}

void jail_describe(const struct jail *jail, json_object *component)
{
	describe_filter(jail->syscalls, component);
	describe_paths(jail, component);
	describe_privileges(jail, component);
}
