#include "runtime/shim/programs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/home.h"
#include "common/spawn.h"

static struct {
	const char *name;
	int fd;
} programs[] = {
	[PROGRAM_BROKER] = { "lib/sandboxd/sandbox-broker", -1 },
	[PROGRAM_HTTP] = { "lib/sandboxd/sandbox-http", -1 },
};

char *programs_path(enum program program)
{
	return home_installed(programs[program].name);
}

void programs_hold(void)
{
	for (enum program program = 0; program < ARRAY_LEN(programs); program++) {
		autofree char *path = programs_path(program);

		programs[program].fd = open(path, O_PATH | O_CLOEXEC);
	}
}

static bool was_replaced(int fd, const char *path)
{
	struct stat held, found;

	return fstat(fd, &held) == 0 && (stat(path, &found) < 0 || found.st_dev != held.st_dev ||
					 found.st_ino != held.st_ino);
}

/* By path while that is the same file, since many kernels name a process after its descriptor. */
void programs_become(enum program program, char *const *args, const int *fds, size_t count)
{
	autofree char *path = programs_path(program);
	autofree int *all = xcalloc(count + 1, sizeof *all);
	bool replaced = was_replaced(programs[program].fd, path);

	memcpy(all, fds, count * sizeof *all);
	all[count] = programs[program].fd;
	if (spawn_arrange(all, count + replaced) < 0)
		return;
	if (!replaced)
		execve(path, args, home_environment());
	else if (fcntl((int)count, F_SETFD, FD_CLOEXEC) == 0)
		fexecve((int)count, args, home_environment());
}
