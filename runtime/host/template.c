#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/job.h"
#include "common/snapshot.h"
#include "runtime/host/bare.h"
#include "runtime/host/verbs.h"

/* For the kernel to finish what the boot put off, which every restored guest would do again. */
#define SETTLE_MS 150

enum {
	KERNEL_FD = JOB_FIRST_FD,
	INIT_FD,
	OUTPUT_FD,
	LIFELINE_FD
};

/* As for a sandbox, a user with no cgroup to be had goes without. */
static int make_cgroup(const char *name, const struct ceilings *ceilings, struct cgroup *cgroup,
		       struct error *err)
{
	struct error ignored;

	if (cgroup_locate(name, cgroup, err) == 0 &&
	    cgroup_create(cgroup, ceilings->memory, ceilings->millicpus, err) == 0)
		return 0;
	cgroup_remove(cgroup->folders, &ignored);
	cgroup_free(cgroup);
	return geteuid() == 0 ? -err->code : 0;
}

static int make(struct bare_guest *guest, struct error *err)
{
	autoclose int booted = memfd_create("snapshot", MFD_CLOEXEC);

	if (booted < 0)
		return error_sys(err, "cannot make room for a snapshot");
	if (bare_boot(guest, err) < 0)
		return error_wrap(err, "the boot failed");
	if (poll(&(struct pollfd){ guest->lifeline, POLLIN }, 1, SETTLE_MS) > 0)
		return error_set(err, ECANCELED, "the guest is no longer wanted");
	if (guest->backend->snapshot(&guest->machine, booted, err) < 0 ||
	    snapshot_merge(&booted, 1, true, OUTPUT_FD, err) < 0)
		return -err->code;
	/* One that does not restore would fail every launch that it was meant for. */
	return bare_restore(guest, &(int){ OUTPUT_FD }, 1, err);
}

int template_run(json_object *request, json_object *result UNUSED, struct error *err)
{
	const struct ceilings ceilings = { .memory = json_get_int(request, "memory", 0),
					   .millicpus = json_get_int(request, "millicpus", 0) };
	CLEANUP(cgroup_free) struct cgroup cgroup = { 0 };
	struct bare_guest guest = {
		.backend = backend_find(json_get_string(request, "backend", "")),
		.config = { .program = json_get_string(request, "program", ""),
			    .emulated = json_get_bool(request, "emulated"),
			    .kernel = { json_get_string(request, "kernel", ""), KERNEL_FD },
			    .init = { json_get_string(request, "init", ""), INIT_FD },
			    .uid = HOST_TEMPLATE_UID,
			    .cgroup = &cgroup },
		.machine = MACHINE_NONE,
		.lifeline = LIFELINE_FD,
	};
	struct error ignored;

	/* The lifeline tells of the daemon's death in time to remove the cgroup. */
	prctl(PR_SET_PDEATHSIG, 0);
	if (!guest.backend)
		return error_set(err, EINVAL, "there is no such backend");
	if (plan_size_machine(&ceilings, guest.config.emulated, &guest.config.size, err) < 0 ||
	    make_cgroup(json_get_string(request, "cgroup", ""), &ceilings, &cgroup, err) < 0)
		return -err->code;

	int outcome = make(&guest, err);
	machine_end(&guest.machine);
	cgroup_remove(cgroup.folders, &ignored);
	return outcome;
}
