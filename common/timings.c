#include "common/timings.h"

#include <time.h>

static const struct {
	const char *name, *what;
} steps[TIMING_STEPS] = {
	[TIMING_BEGIN] = { "begin" },
	[TIMING_BUNDLE] = { "bundle", "reading the bundle" },
	[TIMING_REQUEST] = { "request", "reaching the daemon" },
	[TIMING_ADMIT] = { "admit", "the node policy, and room in the ledger" },
	[TIMING_VERIFY] = { "verify", "checking the kernel, init and the image" },
	[TIMING_DISKS] = { "disks", "the scratch disk, the workspace and volumes" },
	[TIMING_TEMPLATE] = { "template", "finding and checking a template" },
	[TIMING_RECORD] = { "record", "storing the plan, and the audit log" },
	[TIMING_STAND_IN] = { "stand_in", "the container's cgroup, namespaces and hooks" },
	[TIMING_SHIM] = { "shim", "reaching the shim" },
	[TIMING_VMM] = { "vmm", "the VMM, in its jail" },
	[TIMING_BOOT] = { "boot", "the guest's kernel and init" },
	[TIMING_GUEST] = { "guest", "mounting the root, and creating the process" },
	[TIMING_START] = { "start", "letting it run" },
	[TIMING_TASK] = { "task", "the command itself" },
	[TIMING_STOP] = { "stop", "ending the VMM" },
	[TIMING_REMOVE] = { "remove", "the audit log, and removing the files" },
	[TIMING_END] = { "end", "the command itself, and ending the sandbox" },
	[TIMING_FINISH] = { "finish", "returning" },
};

void timings_mark(json_object **timings, enum timing_step step)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	*timings = *timings ?: json_object_new_object();
	json_set_int(*timings, steps[step].name, now.tv_sec * 1000000 + now.tv_nsec / 1000);
}

void timings_merge(json_object **timings, json_object *from)
{
	*timings = *timings ?: json_object_new_object();
	for (size_t i = 0; i < TIMING_STEPS; i++)
		if (json_get_int(from, steps[i].name, 0) > 0)
			json_set_int(*timings, steps[i].name, json_get_int(from, steps[i].name, 0));
}

struct mark {
	int64_t us;
	size_t step;
};

static int earliest_first(const void *first, const void *second)
{
	const struct mark *a = first, *b = second;

	if (a->us != b->us)
		return a->us < b->us ? -1 : 1;
	return a->step < b->step ? -1 : 1;
}

void timings_print(json_object *timings, const char *origin, FILE *out)
{
	struct mark marks[TIMING_STEPS];
	size_t count = 0;

	for (size_t i = 0; i < TIMING_STEPS; i++)
		if (json_get_int(timings, steps[i].name, 0) > 0)
			marks[count++] =
				(struct mark){ json_get_int(timings, steps[i].name, 0), i };
	if (count == 0)
		return;
	qsort(marks, count, sizeof *marks, earliest_first);
	for (size_t i = 1; i < count; i++)
		fprintf(out, "%-9s %8.1f ms  %s\n", steps[marks[i].step].name,
			(double)(marks[i].us - marks[i - 1].us) / 1000,
			steps[marks[i].step].what ?: "");
	fprintf(out, "%-9s %8.1f ms%s%s\n", "total",
		(double)(marks[count - 1].us - marks[0].us) / 1000, origin ? "  origin: " : "",
		origin ?: "");
}
