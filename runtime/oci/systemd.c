#include "runtime/oci/systemd.h"

#include <ctype.h>
#include <libgen.h>

#include "common/file.h"
#include "common/spawn.h"
#include "common/strv.h"

#define BUSCTL "/usr/bin/busctl"
#define LEAF "container"
#define PATIENCE_MS 30000
#define CHECK_MS 2

static bool is_unit_name(const char *text)
{
	for (const char *c = text; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("_.-", *c))
			return false;
	return *text != '.';
}

int systemd_locate(const char *spec, const char *id, char **cgroup, struct error *err)
{
	autofree char *copy = *spec ? xstrdup(spec) : xasprintf(":sandbox-runtime:%s", id);
	char *name = copy;
	const char *given = strsep(&name, ":"), *prefix = strsep(&name, ":");
	const char *slice = *given ? given : "system.slice";
	const char *suffix = strrchr(slice, '.') ?: "";
	autobuf struct buf path = { 0 };

	if (!name || !*name || !is_unit_name(name) || !is_unit_name(prefix) ||
	    !is_unit_name(slice) || !streq(suffix, ".slice")) {
		error_set(err, EINVAL, "\"%s\" is not SLICE:PREFIX:NAME", spec);
		return error_hint(err, "write system.slice:docker:ID, or drop --systemd-cgroup");
	}
	/* a-b.slice lies in a.slice, and -.slice is the root. */
	for (const char *c = slice; !streq(slice, "-.slice") && c <= suffix; c++)
		if (*c == '-' || c == suffix)
			buf_printf(&path, "/%.*s.slice", (int)(c - slice), slice);
	buf_printf(&path, "/%s%s%s.scope/" LEAF, prefix, *prefix ? "-" : "", name);
	*cgroup = buf_take_text(&path);
	return 0;
}

/* Linking libsystemd would slow every run of this program, for the sake of one call in some. */
static int call_systemd(const char *slice, const char *scope, pid_t pid, struct error *err)
{
	autofree char *line = xasprintf(
		BUSCTL
		" --quiet call org.freedesktop.systemd1 /org/freedesktop/systemd1 "
		"org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv)) %s fail 5 "
		"Slice s %s PIDs au 1 %d Delegate b true DefaultDependencies b false "
		"CollectMode s inactive-or-failed 0",
		scope, slice, pid);
	autostrv char **args = NULL;
	autobuf struct buf said = { 0 };
	int ends[2];

	for (char *rest = line, *word; (word = strsep(&rest, " "));) {
		strv_add(&args, word);
		if (streq(word, "call"))
			strv_add(&args, "--");
	}
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot create a pipe");
	autoclose int output = ends[0];
	pid_t child = spawn_program(args, (int[]){ -1, -1, ends[1] }, 3, err);
	close(ends[1]);
	if (child < 0)
		return error_set(err, ENOTSUP, "there is no " BUSCTL);
	file_read_fd(output, 4 * KIB, &said);
	if (spawn_wait(child) == 0)
		return 0;
	return error_set(err, EIO, "%.*s", (int)strcspn(buf_text(&said), "\n"), buf_text(&said));
}

static bool is_in(pid_t pid, const char *scope_path)
{
	autofree char *file = xasprintf("/proc/%d/cgroup", pid);
	autofree char *line = xasprintf(":%s\n", scope_path);
	autobuf struct buf text = { 0 };
	struct error err;

	return file_read(AT_FDCWD, file, MIB, &text, &err) == 0 && strstr(buf_text(&text), line);
}

int systemd_start_scope(const char *cgroup, pid_t pid, struct error *err)
{
	autofree char *copy = xstrdup(cgroup);
	const char *scope_path = dirname(copy), *scope = strrchr(scope_path, '/') + 1;
	autofree char *slice_path = xstrndup(scope_path, scope - 1 - scope_path);
	const char *slice = *slice_path ? strrchr(slice_path, '/') + 1 : "-.slice";

	if (call_systemd(slice, scope, pid, err) < 0) {
		error_wrap(err, "cannot have systemd start %s", scope);
		return error_hint(err,
				  "without systemd, set the engine's cgroup driver to cgroupfs");
	}
	/* The call only queues a job. */
	for (int waited = 0; !is_in(pid, scope_path); waited += CHECK_MS) {
		if (waited >= PATIENCE_MS)
			return error_set(err, ETIMEDOUT, "systemd did not start %s", scope);
		usleep(CHECK_MS * 1000);
	}
	return 0;
}
