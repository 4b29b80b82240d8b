/* What a plan gets when its request does not say. */
#include "common/strv.h"
#include "common/units.h"
#include "policy/plan.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* What the VMM needs beside the guest's memory. Emulation adds its cache of translated code. */
#define VMM_MEMORY (32 * MIB)
#define EMULATOR_MEMORY (40 * MIB)
#define VCPU_MEMORY (2 * MIB)
/* The host's page tables and the second level of the guest's each take 1/512. */
#define PAGE_TABLE_SHARE 256
#define LEAST_GUEST_MEMORY (48 * MIB)

_Static_assert(LAUNCH_MAX_VOLUMES == WIRE_DISK_COUNT - WIRE_DISK_FIRST_VOLUME,
	       "a slot for each volume");

static void add_usual_mounts(struct plan_guest *guest)
{
	static const char *const usual[][3] = {
		{ "/proc", "proc", "nosuid,noexec,nodev" },
		{ "/sys", "sysfs", "nosuid,noexec,nodev" },
		{ "/sys/fs/cgroup", "cgroup2", "nosuid,noexec,nodev" },
		{ "/dev", "tmpfs", "nosuid,mode=755" },
		{ "/dev/pts", "devpts", "" },
		{ "/dev/shm", "tmpfs", "nosuid,nodev,mode=1777" },
	};

	free(guest->mounts);
	guest->mounts = xcalloc(ARRAY_LEN(usual), sizeof *guest->mounts);
	for (size_t i = 0; i < ARRAY_LEN(usual); i++)
		guest->mounts[guest->mount_count++] = (struct plan_mount){
			xstrdup(usual[i][0]),
			xstrdup(usual[i][1]),
			xstrdup(usual[i][1]),
			xstrdup(usual[i][2]),
		};
}

/* The process's own variables win over those beneath them. */
static void layer_environment(struct plan_process *process, char *const *beneath)
{
	char **merged = NULL;

	strv_add(&merged, DEFAULT_PATH);
	if (process->terminal)
		strv_add(&merged, "TERM=xterm");
	STRV_FOREACH(entry, beneath)
		if (**entry != '=' && strchr(*entry, '='))
			strv_set_env(&merged, *entry);
	STRV_FOREACH(entry, process->env)
		strv_set_env(&merged, *entry);
	strv_free(&process->env);
	process->env = merged;
}

static void default_to(char **value, const char *fallback)
{
	if (!*value && fallback && *fallback)
		*value = xstrdup(fallback);
}

/* What came from an image has not been held to the limits yet. */
static int check_again(const struct plan_process *process, struct error *err)
{
	autojson json_object *object = plan_process_to_json(process);
	CLEANUP(plan_process_free) struct plan_process copy = { 0 };

	return plan_process_from_json(object, &copy, err);
}

static int complete_command(struct plan *plan, json_object *config, struct error *err)
{
	struct plan_process *process = &plan->process;

	if (plan->keep && !process->args)
		return 0;

	autostrv char **command =
		process->args ? take(process->args) : json_get_strv(config, "Cmd");
	process->args = plan->skip_entrypoint ? NULL : json_get_strv(config, "Entrypoint");
	strv_extend(&process->args, command);
	if (process->args)
		return 0;
	error_set(err, EINVAL, "the image %s names no command of its own", plan->image);
	return error_hint(err, "give one: sandboxctl run %s sh", plan->image);
}

int plan_complete(struct plan *plan, json_object *image_config, struct error *err)
{
	struct plan_process *process = &plan->process;
	autostrv char **image_env = json_get_strv(image_config, "Env");
	const char *folder = json_get_string(image_config, "WorkingDir", "");
	autofree char *absolute = xasprintf("%s%s", *folder == '/' ? "" : "/", folder);

	if (plan->engine.id || plan->reads)
		return process->args ? 0 : error_set(err, EINVAL, "process.args is empty");
	if (complete_command(plan, image_config, err) < 0)
		return -err->code;
	layer_environment(process, image_env);
	default_to(&process->user, json_get_string(image_config, "User", NULL));
	default_to(&process->cwd, plan->policy.workspace ? WIRE_WORKSPACE_PATH : absolute);
	default_to(&plan->guest.hostname, plan->name);
	if (plan->guest.mount_count == 0)
		add_usual_mounts(&plan->guest);
	return check_again(process, err);
}

int plan_complete_exec(const struct plan *plan, struct plan_process *process, struct error *err)
{
	if (!process->args)
		return error_set(err, EINVAL, "exec needs a command");
	layer_environment(process, plan->process.env);
	default_to(&process->user, plan->process.user);
	default_to(&process->cwd, plan->process.cwd);
	for (size_t i = 0; i < WIRE_CAPABILITY_SETS; i++)
		process->capabilities[i] &= plan->process.capabilities[i];
	process->no_new_privileges |= plan->process.no_new_privileges;
	return check_again(process, err);
}

static unsigned vcpus_for(uint64_t millicpus)
{
	return (unsigned)MIN((millicpus + 999) / 1000, PLAN_MAX_VCPUS);
}

static uint64_t overhead_of(uint64_t memory, unsigned vcpus, bool emulated)
{
	return VMM_MEMORY + (emulated ? EMULATOR_MEMORY : 0) + vcpus * VCPU_MEMORY +
	       roundup(memory / PAGE_TABLE_SHARE, 2 * MIB);
}

static uint64_t least_memory(uint64_t millicpus, bool emulated)
{
	const unsigned vcpus = vcpus_for(millicpus);
	const uint64_t guest = LEAST_GUEST_MEMORY + (vcpus - 1) * VCPU_MEMORY;

	return guest + overhead_of(guest, vcpus, emulated);
}

bool plan_fit_in_pod(const struct plan *plan, struct ceilings *ceilings, bool emulated)
{
	const uint64_t least =
		least_memory(ceilings->millicpus ?: plan->policy.ceilings.millicpus, emulated);

	if (!plan->engine.in_pod || ceilings->memory == 0 || ceilings->memory >= least)
		return false;
	ceilings->memory = least;
	return true;
}

int plan_size_machine(const struct ceilings *ceilings, bool emulated, struct plan_size *size,
		      struct error *err)
{
	const uint64_t least = least_memory(ceilings->millicpus, emulated);

	if (ceilings->memory < least) {
		error_set(err, EINVAL, "%s of memory is too little for a guest and its VMM",
			  units_size(ceilings->memory).text);
		return error_hint(err, "give it at least %s", units_size(least).text);
	}
	size->vcpus = vcpus_for(ceilings->millicpus);
	size->guest_memory =
		(ceilings->memory - overhead_of(ceilings->memory, size->vcpus, emulated)) /
		(2 * MIB) * (2 * MIB);
	return 0;
}
