#include "selftest/process.h"

#include <limits.h>

#include "common/file.h"

char *process_read(pid_t pid, const char *file)
{
	autofree char *path = xasprintf("/proc/%d/%s", pid, file);
	autobuf struct buf text = { 0 };
	struct error err;

	file_read(AT_FDCWD, path, 16 * MIB, &text, &err);
	return buf_take_text(&text);
}

char *process_link(pid_t pid, const char *file)
{
	autofree char *path = xasprintf("/proc/%d/%s", pid, file);
	char target[PATH_MAX] = "";
	const ssize_t length = readlink(path, target, sizeof target - 1);

	return xstrndup(target, MAX(length, 0));
}

int64_t process_status(pid_t pid, const char *field, int base)
{
	autofree char *status = process_read(pid, "status");
	autofree char *label = xasprintf("\n%s:", field);
	const char *found = strstr(status, label);

	return found ? strtoll(found + strlen(label), NULL, base) : -1;
}

/* The fields of its `stat` from the third on, since the second is a name that may hold anything. */
static char *read_stat(pid_t pid, int field)
{
	autofree char *line = process_read(pid, "stat");
	const char *at = strrchr(line, ')');

	for (int i = 2; at && i < field; i++)
		at = strchr(at + 1, ' ');
	return xstrdup(at ? at + 1 : "");
}

static uint64_t stat_number(pid_t pid, int field)
{
	autofree char *rest = read_stat(pid, field);

	return strtoull(rest, NULL, 10);
}

bool process_is_alive(pid_t pid)
{
	autofree char *state = read_stat(pid, 3);

	return *state && (!strchr("ZX", *state) || process_status(pid, "Threads", 10) > 1);
}

bool process_is_named(pid_t pid, const char *name)
{
	autofree char *own = process_read(pid, "comm");
	autofree char *expected = xasprintf("%.15s\n", name);

	return streq(own, expected);
}

bool process_is_filtered(pid_t pid)
{
	return process_status(pid, "Seccomp_filters", 10) >
	       process_status(getpid(), "Seccomp_filters", 10);
}

uint64_t process_cpu_ms(pid_t pid)
{
	return (stat_number(pid, 14) + stat_number(pid, 15)) * 1000 / sysconf(_SC_CLK_TCK);
}

/* /proc lists processes in the order of their pids. */
pid_t process_next(pid_t parent, pid_t after)
{
	autodir DIR *listing = file_list(AT_FDCWD, "/proc");

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > after && (!parent || stat_number(pid, 4) == (uint64_t)parent) &&
		    process_is_alive(pid))
			return pid;
	}
	return 0;
}
