/* The guest runs only x86-64 programs, so "architectures" makes no difference to the filter. */
#include <seccomp.h>
#include <sys/mman.h>

#include "common/text.h"
#include "runtime/oci/bundle.h"

#define MAX_ARGS 6
#define MAX_CONDITIONS 32

struct named {
	const char *name;
	uint32_t value;
};

static const struct named actions[] = {
	{ "SCMP_ACT_ALLOW", SCMP_ACT_ALLOW },
	{ "SCMP_ACT_LOG", SCMP_ACT_LOG },
	{ "SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0) },
	{ "SCMP_ACT_TRACE", SCMP_ACT_TRACE(0) },
	{ "SCMP_ACT_TRAP", SCMP_ACT_TRAP },
	{ "SCMP_ACT_KILL", SCMP_ACT_KILL },
	{ "SCMP_ACT_KILL_THREAD", SCMP_ACT_KILL_THREAD },
	{ "SCMP_ACT_KILL_PROCESS", SCMP_ACT_KILL_PROCESS },
	{ NULL },
};

static const struct named operators[] = {
	{ "SCMP_CMP_NE", SCMP_CMP_NE },
	{ "SCMP_CMP_LT", SCMP_CMP_LT },
	{ "SCMP_CMP_LE", SCMP_CMP_LE },
	{ "SCMP_CMP_EQ", SCMP_CMP_EQ },
	{ "SCMP_CMP_GE", SCMP_CMP_GE },
	{ "SCMP_CMP_GT", SCMP_CMP_GT },
	{ "SCMP_CMP_MASKED_EQ", SCMP_CMP_MASKED_EQ },
	{ NULL },
};

static void add_names(json_object *out, const char *key, const struct named *table)
{
	json_object *names = json_set_array(out, key);

	for (; table->name; table++)
		json_object_array_add(names, json_object_new_string(table->name));
}

void bundle_describe_seccomp(json_object *out)
{
	json_set_bool(out, "enabled", true);
	add_names(out, "actions", actions);
	add_names(out, "operators", operators);
	json_object_array_add(json_set_array(out, "archs"),
			      json_object_new_string("SCMP_ARCH_X86_64"));
}

static int look_up(const struct named *table, const char *name, uint32_t *value, struct error *err)
{
	for (; table->name; table++) {
		if (streq(table->name, name)) {
			*value = table->value;
			return 0;
		}
	}
	return error_set(err, ENOTSUP, "\"%s\" is not supported", name);
}

static int read_action(json_object *object, const char *key, const char *errno_key,
		       uint32_t *action, struct error *err)
{
	if (look_up(actions, json_get_string(object, key, ""), action, err) < 0)
		return -err->code;
	if (*action == SCMP_ACT_ERRNO(0) || *action == SCMP_ACT_TRACE(0))
		*action |= (uint16_t)json_get_int(object, errno_key, EPERM);
	return 0;
}

static int read_condition(json_object *object, struct scmp_arg_cmp *condition, struct error *err)
{
	static const struct json_key keys[] = {
		{ "index", JSON_INT, true },
		{ "op", JSON_STRING, true },
		{ "value", JSON_INT },
		{ "valueTwo", JSON_INT },
		{ NULL },
	};
	uint64_t index = json_get_int(object, "index", 0);
	uint32_t op;

	if (json_check_keys(object, keys, JSON_IGNORE_UNKNOWN, err) < 0 ||
	    look_up(operators, json_get_string(object, "op", ""), &op, err) < 0)
		return -err->code;
	if (index >= MAX_ARGS)
		return error_set(err, EINVAL, "a system call has only %d arguments", MAX_ARGS);
	*condition =
		(struct scmp_arg_cmp){ index, op, json_object_get_uint64(json_get(object, "value")),
				       json_object_get_uint64(json_get(object, "valueTwo")) };
	return 0;
}

static int add_rule(scmp_filter_ctx filter, uint32_t fallback, json_object *rule, struct error *err)
{
	static const struct json_key keys[] = {
		{ "names", JSON_STRINGS, true },
		{ "action", JSON_STRING, true },
		{ "errnoRet", JSON_INT },
		{ "args", JSON_OBJECTS },
		{ NULL },
	};
	struct scmp_arg_cmp conditions[MAX_CONDITIONS] = { 0 };
	unsigned count = 0, seen = 0;
	bool alternatives = false;
	uint32_t action = 0;

	if (json_check_keys(rule, keys, JSON_IGNORE_UNKNOWN, err) < 0 ||
	    read_action(rule, "action", "errnoRet", &action, err) < 0)
		return -err->code;
	JSON_FOREACH(arg, json_get(rule, "args")) {
		if (count == MAX_CONDITIONS)
			return error_set(err, E2BIG, "a rule has more than %d conditions",
					 MAX_CONDITIONS);
		if (read_condition(arg.value, &conditions[count], err) < 0)
			return -err->code;
		/* As with runc, two conditions on one argument make every condition a rule of its
		 * own. */
		alternatives |= seen >> conditions[count].arg & 1;
		seen |= 1U << conditions[count++].arg;
	}

	JSON_FOREACH(name, json_get(rule, "names")) {
		int number = seccomp_syscall_resolve_name(json_object_get_string(name.value));

		/* Profiles name the calls of every architecture, and of kernels to come. */
		for (unsigned i = 0;
		     number >= 0 && action != fallback && i < (alternatives ? count : 1); i++)
			if ((errno = -seccomp_rule_add_array(filter, action, number,
							     alternatives ? 1 : count,
							     conditions + i)))
				return error_sys(err, "cannot add a rule for %s",
						 json_object_get_string(name.value));
	}
	return 0;
}

static void release(scmp_filter_ctx *filter)
{
	seccomp_release(*filter);
}

int bundle_read_seccomp(json_object *seccomp, char **program, struct error *err)
{
	uint32_t fallback = 0;

	if (read_action(seccomp, "defaultAction", "defaultErrnoRet", &fallback, err) < 0)
		return -err->code;

	CLEANUP(release) scmp_filter_ctx filter = seccomp_init(fallback);
	if (!filter)
		return error_set(err, EINVAL, "libseccomp refuses the default action");
	JSON_FOREACH(rule, json_get(seccomp, "syscalls"))
		if (add_rule(filter, fallback, rule.value, err) < 0)
			return -err->code;

	autoclose int fd = memfd_create("filter", MFD_CLOEXEC);
	autobuf struct buf code = { 0 };
	if (fd < 0 || (errno = -seccomp_export_bpf(filter, fd)) || lseek(fd, 0, SEEK_SET) < 0 ||
	    file_read_fd(fd, MIB, &code) < 0)
		return error_sys(err, "cannot compile the filter");
	*program = xcalloc(2 * code.length + 1, 1);
	text_to_hex(code.data, code.length, *program);
	return 0;
}
