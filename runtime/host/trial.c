/* The guest here is only our own kernel and init, with no disk and no task. */
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "common/home.h"
#include "common/snapshot.h"
#include "runtime/host/bare.h"
#include "runtime/host/verbs.h"

#define MEMORY (64 * MIB)

enum file {
	BOOTED,
	FLAT,
	CHANGES,
	FILES
};

struct trial {
	struct bare_guest guest;
	int files[FILES];
};

static void end_trial(struct trial *trial)
{
	machine_end(&trial->guest.machine);
	for (size_t i = 0; i < FILES; i++)
		close_fd(&trial->files[i]);
}

/* A whole one, and then one of changes. */
static int snapshot(struct trial *trial, struct error *err)
{
	const struct backend *backend = trial->guest.backend;
	struct machine *machine = &trial->guest.machine;

	if (backend->snapshot(machine, trial->files[BOOTED], err) < 0 ||
	    snapshot_merge(&trial->files[BOOTED], 1, true, trial->files[FLAT], err) < 0)
		return -err->code;
	machine_commit_snapshot(machine);
	if (backend->resume(machine, err) < 0 || bare_converse(&trial->guest, err) < 0)
		return -err->code;
	return backend->snapshot(machine, trial->files[CHANGES], err);
}

int trial_run(json_object *request, json_object *result UNUSED, struct error *err)
{
	static const struct cgroup no_cgroup;
	autofree char *kernel = home_installed("lib/sandboxd/vmlinux");
	autofree char *init = home_installed("lib/sandboxd/init.cpio");
	autoclose int kernel_fd = open(kernel, O_RDONLY | O_CLOEXEC);
	autoclose int init_fd = open(init, O_RDONLY | O_CLOEXEC);
	CLEANUP(end_trial)
	struct trial trial = {
		.guest.backend = backend_find(json_get_string(request, "backend", "")),
		.guest.config = { .program = json_get_string(request, "program", ""),
				  .emulated = json_get_bool(request, "emulated"),
				  .size = { MEMORY, MIN(get_nprocs(), 2) },
				  .kernel = { kernel, kernel_fd },
				  .init = { init, init_fd },
				  .uid = HOST_JAIL_UID,
				  .cgroup = &no_cgroup },
		.guest.machine = MACHINE_NONE,
		.guest.lifeline = -1,
		.files = { -1, -1, -1 },
	};

	if (!trial.guest.backend)
		return error_set(err, EINVAL, "there is no such backend");
	if (kernel_fd < 0 || init_fd < 0)
		return error_sys(err, "cannot open %s", kernel_fd < 0 ? kernel : init);
	for (size_t i = 0; i < FILES; i++)
		if ((trial.files[i] = memfd_create("snapshot", MFD_CLOEXEC)) < 0)
			return error_sys(err, "cannot make room for a snapshot");
	if (bare_boot(&trial.guest, err) < 0)
		return error_wrap(err, "the boot failed");
	if (snapshot(&trial, err) < 0)
		return error_wrap(err, "the snapshot failed");
	if (bare_restore(&trial.guest, &trial.files[FLAT], 2, err) < 0)
		return error_wrap(err, "the restore failed");
	return 0;
}
