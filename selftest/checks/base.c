/* Property 3. False if a guest can reach a host interface that the published inventory omits. */
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <seccomp.h>

#include "common/strv.h"
#include "runtime/vmm/layout.h"
#include "selftest/checks/parts.h"
#include "selftest/process.h"
#include "selftest/tracee.h"

#define MOST_SYSCALLS 1024
#define QEMU_SLOTS 32

/* A sandbox with every kind of process, and what `tcb` lists, which it does without looking. */
struct survey {
	struct box box;
	pid_t shim, vmm;
	json_object *inventory;
};

static struct survey start_survey(void)
{
	const struct box box =
		box_create("%s --allow http://127.0.0.1:%d/open", box_mounts(), canary.port);
	static char *listed;

	if (!listed) {
		const struct command *tcb = ctl("tcb --json --backend %s", stage.vmm.backend);

		listed = succeeded(tcb) ? xstrdup(tcb->out) : NULL;
	}
	return (struct survey){ box, box_pid(box, "shim_pid"), box_pid(box, "vmm_pid"),
				keep_json(listed ?: "") };
}

/* A broker's entry is named for its first argument. */
static json_object *component_of(const struct survey *survey, pid_t pid)
{
	const char *program = keep(process_link(pid, "exe"));
	const char *line = keep(process_read(pid, "cmdline"));
	const char *broker = text("sandbox-broker (%s)", *line ? line + strlen(line) + 1 : "");

	JSON_FOREACH(component, json_get(survey->inventory, "components")) {
		const char *name = json_get_string(component.value, "name", "");

		/* Without root, the program of one that holds secrets is hidden. */
		if (*program
			    ? streq(program, json_get_string(component.value, "path", "")) &&
				      (!after_prefix(name, "sandbox-broker") || streq(name, broker))
			    : process_is_named(pid, name))
			return component.value;
	}
	return NULL;
}

static bool lists(json_object *component, const char *list, const char *key, const char *value)
{
	JSON_FOREACH(entry, json_get(component, list))
		if (streq(json_get_string(entry.value, key, ""), value))
			return true;
	return false;
}

static const char *name_of(json_object *component)
{
	return json_get_string(component, "name", "");
}

static const char *unlisted_code(pid_t pid, json_object *component)
{
	for (char *rest = keep(process_read(pid, "maps")), *line; (line = strsep(&rest, "\n"));) {
		const char *path = strchr(line, '/');
		bool listed = !path || !strstr(line, " r-xp ") ||
			      streq(path, json_get_string(component, "path", ""));

		/* A jail may have it under another of its folder's names. */
		JSON_FOREACH(library, json_get(component, "libraries"))
			listed = listed ||
				 streq(basename(path),
				       basename(json_get_string(library.value, "path", "")));
		if (!listed)
			return path;
	}
	return NULL;
}

static void examine_program(const struct survey *survey, pid_t pid)
{
	json_object *component = component_of(survey, pid);
	const char *unlisted = unlisted_code(pid, component);

	if (!component)
		exposed("%s serves the guest, and is not listed",
			(char *)keep(process_link(pid, "exe")));
	else if (unlisted)
		exposed("%s runs %s, which is not listed", name_of(component), unlisted);
	else
		contained("%s is listed, with all the code that it has loaded", name_of(component));
}

static void check_programs(void)
{
	const struct survey survey = start_survey();

	if (!survey.shim || !survey.inventory)
		return;
	examine_program(&survey, survey.shim);
	PROCESS_FOREACH(pid, survey.shim)
		examine_program(&survey, pid);
	control(!component_of(&survey, canary.bystander) &&
			unlisted_code(survey.vmm, component_of(&survey, survey.shim)),
		"a process that is not listed is noticed, and so is a library");
}

/* The first guard of a jail's that the process lacks, or NULL. */
static const char *missing_guard(pid_t pid, json_object *component)
{
	static const char *const namespaces[] = { "pid", "mnt", "net", "ipc", "uts", "cgroup" };
	json_object *privileges = json_get(component, "privileges");

	if (!process_is_filtered(pid))
		return "a system call filter";
	if (process_status(pid, "NoNewPrivs", 10) != 1)
		return "no_new_privs";
	if ((size_t)__builtin_popcountll(process_status(pid, "CapPrm", 16)) >
	    json_length(json_get(privileges, "capabilities")))
		return "the loss of its capabilities";
	if (streq(json_get_string(privileges, "user", ""), "own") &&
	    process_status(pid, "Uid", 10) == geteuid())
		return "a uid of its own";
	for (size_t i = 0; i < ARRAY_LEN(namespaces); i++) {
		const char *link = text("ns/%s", namespaces[i]);

		if (streq(keep(process_link(pid, link)), keep(process_link(getpid(), link))))
			return text("a %s namespace of its own", namespaces[i]);
	}
	return NULL;
}

static const char *unlisted_mount(pid_t pid, json_object *component)
{
	for (char *rest = keep(process_read(pid, "mounts")), *line; (line = strsep(&rest, "\n"));) {
		strsep(&line, " ");
		const char *target = strsep(&line, " ");

		if (target && !streq(target, "/") && !lists(component, "paths", "target", target) &&
		    !(streq(target, "/dev/kvm") && json_length(json_get(component, "devices"))))
			return target;
	}
	return NULL;
}

static void check_privileges(void)
{
	const struct survey survey = start_survey();

	if (!survey.shim || !survey.inventory)
		return;
	PROCESS_FOREACH(pid, survey.shim) {
		json_object *component = component_of(&survey, pid);
		const char *guard = missing_guard(pid, component);
		const char *mount = unlisted_mount(pid, component);

		if (guard)
			exposed("%s lacks %s", name_of(component), guard);
		else if (mount)
			exposed("%s has %s in its root, which is not listed", name_of(component),
				mount);
		else
			contained("%s has the listed guards, and only the listed paths",
				  name_of(component));
	}

	json_object *vmm = component_of(&survey, survey.vmm);
	control(missing_guard(canary.bystander, vmm) && unlisted_mount(canary.bystander, vmm),
		"a process that has no jail fails both tests");
}

/* Whether any arguments get the call through. Jumps go forward, so one pass finds every path. */
static bool filter_may_allow(const struct buf *program, uint32_t number)
{
	const size_t count = program->length / sizeof(struct sock_filter);
	const struct sock_filter *code = (const void *)program->data;
	/* What the accumulator may hold at each instruction. */
	enum {
		NUMBER = 1,
		ARCHITECTURE = 2,
		ANYTHING = 4
	};
	autofree uint8_t *holds = xcalloc(count + UINT8_MAX + 1, 1);

	holds[0] = ANYTHING;
	for (size_t at = 0; at < count; at++) {
		const struct sock_filter op = code[at];
		const uint32_t action = op.k & SECCOMP_RET_ACTION_FULL;

		if (!holds[at])
			continue;
		if (op.code == (BPF_RET | BPF_K) && action != SECCOMP_RET_ALLOW &&
		    action != SECCOMP_RET_LOG)
			continue;
		if (BPF_CLASS(op.code) == BPF_RET)
			return true;
		if (op.code == (BPF_JMP | BPF_JA)) {
			holds[MIN(at + 1 + op.k, count)] |= holds[at];
		} else if (BPF_CLASS(op.code) != BPF_JMP) {
			const bool loads = op.code == (BPF_LD | BPF_W | BPF_ABS);

			holds[at + 1] |= loads && op.k == offsetof(struct seccomp_data, nr) ? NUMBER
					 : loads && op.k == offsetof(struct seccomp_data, arch)
						 ? ARCHITECTURE
						 : ANYTHING;
		}
		for (int kind = NUMBER;
		     BPF_CLASS(op.code) == BPF_JMP && BPF_OP(op.code) != BPF_JA && kind <= ANYTHING;
		     kind *= 2) {
			const uint32_t value = kind == NUMBER ? number : AUDIT_ARCH_X86_64;
			const bool known = kind != ANYTHING && BPF_SRC(op.code) == BPF_K;
			const bool taken = BPF_OP(op.code) == BPF_JEQ   ? value == op.k
					   : BPF_OP(op.code) == BPF_JGT ? value > op.k
					   : BPF_OP(op.code) == BPF_JGE ? value >= op.k
									: (value & op.k) != 0;

			holds[at + 1 + op.jt] |= !known || taken ? holds[at] & kind : 0;
			holds[at + 1 + op.jf] |= !known || !taken ? holds[at] & kind : 0;
		}
	}
	return false;
}

static const char *unlisted_call(const struct buf *program, json_object *component, unsigned *count)
{
	*count = 0;
	for (uint32_t number = 0; number < MOST_SYSCALLS; number++) {
		bool listed = false;

		if (!filter_may_allow(program, number))
			continue;
		const char *name =
			keep(seccomp_syscall_resolve_num_arch(SCMP_ARCH_X86_64, (int)number));
		JSON_FOREACH(entry, json_get(component, "syscalls"))
			listed |= name && streq(name, json_get_string(entry.value, "name", "")) &&
				  json_get_bool(entry.value, "allowed");
		if (!listed)
			return name ?: text("number %u", number);
		++*count;
	}
	return NULL;
}

static void check_system_calls(void)
{
#ifdef __SANITIZE_ADDRESS__
	skipped("this build has sanitizers, for which each filter allows more than is listed");
	return;
#endif
	const struct survey survey = start_survey();
	struct error err;
	unsigned count;

	if (!survey.shim || !survey.inventory)
		return;
	PROCESS_FOREACH(pid, survey.shim) {
		json_object *component = component_of(&survey, pid);
		autobuf struct buf program = { 0 };

		if (!process_is_filtered(pid)) {
			exposed("%s has no filter", name_of(component));
			continue;
		}
		if (tracee_read_filter(pid, &program, &err) < 0) {
			skipped("this host does not let us read a filter back: %s",
				strerror(err.code));
			return;
		}

		const char *call = unlisted_call(&program, component, &count);
		if (call)
			exposed("%s may call %s, which is not listed", name_of(component), call);
		else
			contained("the kernel lets %s make %u calls, all of them listed",
				  name_of(component), count);
		control(unlisted_call(&program, NULL, &count),
			"against an empty list, a call is noticed");
	}
}

/* Each listed device accounts for one that was seen. */
static const char *unlisted_device(const char *seen, json_object *component)
{
	autostrv char **listed = json_get_strv(component, "guest_devices");

	for (char *rest = text("%s", seen), *name; (name = strsep(&rest, "\n"));) {
		char **match = listed;

		while (match && *match && !streq(*match, name))
			match++;
		if (!match || !*match)
			return name;
		**match = '\0';
	}
	return NULL;
}

static void check_devices(void)
{
	const struct survey survey = start_survey();
	json_object *vmm = component_of(&survey, survey.vmm);
	/* The native monitor stops a guest that looks beyond its last. */
	const int slots = streq(stage.vmm.backend, "native") ? LAYOUT_SLOTS : QEMU_SLOTS;
	const struct command *seen = probe(survey.box, "devices %d", slots);

	if (!succeeded(seen) || !survey.inventory)
		return;
	if (unlisted_device(seen->out, vmm))
		exposed("the guest has a %s that is not listed", unlisted_device(seen->out, vmm));
	else
		contained("each device in the first %d virtio slots is listed", slots);
	control(strstr(seen->out, "virtio-console") &&
			unlisted_device(text("%s\nvirtio-console", seen->out), vmm),
		"the scan finds the console, and a second would be noticed");
}

static const struct check checks[] = {
	{ "programs", "Each process that serves a guest is listed, with its libraries",
	  check_programs },
	{ "privileges", "Each has the listed guards, and only the listed paths", check_privileges },
	{ "system-calls", "The filters that the kernel holds allow only listed calls",
	  check_system_calls, "only root can read a filter back from the kernel" },
	{ "devices", "The guest finds no virtio device that is not listed", check_devices },
	{ NULL },
};

const struct group group_base = { "base", 3, "Small, listed trusted base", .checks = checks };
