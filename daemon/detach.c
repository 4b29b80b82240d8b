#include "daemon/detach.h"

#include "common/file.h"

/* Podman and CRI-O run the runtime in the cgroup of each container's monitor, which has this name.
 */
#define MONITOR "conmon"

/* `controllers` is as /proc/self/cgroup spells them. */
static void move_to_root(const char *controllers)
{
	autofree char *file = xasprintf("/sys/fs/cgroup/%s/cgroup.procs",
					after_prefix(controllers, "name=") ?: controllers);

	if (file_printf(AT_FDCWD, file, "0") < 0 && !*controllers)
		file_printf(AT_FDCWD, "/sys/fs/cgroup/unified/cgroup.procs", "0");
}

void detach_from_starter(void)
{
	autobuf struct buf text = { 0 };
	struct error err;

	setsid();
	file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "0");
	file_read(AT_FDCWD, "/proc/self/cgroup", MIB, &text, &err);
	for (char *rest = buf_text(&text), *path; (path = strsep(&rest, "\n"));) {
		strsep(&path, ":");

		const char *controllers = strsep(&path, ":");
		if (path && strstr(path, MONITOR))
			move_to_root(controllers);
	}
}
