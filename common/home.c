#include "common/home.h"

#include <libgen.h>
#include <limits.h>

#include "common/strv.h"

/* The XDG rules say to ignore a path that is not absolute. */
static const char *absolute_env(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] == '/' ? value : NULL;
}

static char *xdg_folder(const char *variable, const char *user_home, const char *fallback)
{
	const char *base = absolute_env(variable);

	return base ? xasprintf("%s/sandboxd", base)
		    : xasprintf("%s/%s/sandboxd", user_home, fallback);
}

int home_find(struct home *home, struct error *err)
{
	const char *chosen = getenv("SANDBOXD_HOME");
	const char *user_home = absolute_env("HOME");

	if (chosen && *chosen) {
		autofree char *cwd = chosen[0] == '/' ? NULL : getcwd(NULL, 0);

		if (chosen[0] != '/' && !cwd)
			return error_sys(err, "cannot resolve SANDBOXD_HOME");
		home->state = cwd ? xasprintf("%s/%s", cwd, chosen) : xstrdup(chosen);
		home->config = xstrdup(home->state);
		home->run = xstrdup(home->state);
	} else if (geteuid() == 0) {
		home->state = xstrdup("/var/lib/sandboxd");
		home->config = xstrdup("/etc/sandboxd");
		home->run = xstrdup("/run/sandboxd");
	} else if (user_home) {
		home->state = xdg_folder("XDG_STATE_HOME", user_home, ".local/state");
		home->config = xdg_folder("XDG_CONFIG_HOME", user_home, ".config");
		/* Not XDG_RUNTIME_DIR: cron and su lack it, and must find the same daemon. */
		home->run = xstrdup(home->state);
	} else {
		error_set(err, EINVAL, "cannot tell where to keep state: HOME is not set");
		return error_hint(err, "set HOME or SANDBOXD_HOME");
	}
	return 0;
}

void home_free(struct home *home)
{
	free(take(home->state));
	free(take(home->config));
	free(take(home->run));
}

char *home_installed(const char *relative)
{
	char self[PATH_MAX] = "";

	if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
		return xstrdup(relative);

	/* We are in PREFIX/bin or in PREFIX/lib/sandboxd. */
	char *folder = dirname(self);
	if (streq(strrchr(folder, '/') ?: "", "/sandboxd"))
		folder = dirname(folder);
	folder = dirname(folder);
	return xasprintf("%s/%s", streq(folder, "/") ? "" : folder, relative);
}

char **home_environment(void)
{
	static const char *const kept[] = {
		"HOME",         "PATH",          "TMPDIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME",
		"ASAN_OPTIONS", "UBSAN_OPTIONS",
	};
	CLEANUP(home_free) struct home home = { 0 };
	const char *chosen = getenv("SANDBOXD_HOME");
	char **environment = NULL;
	struct error err;

	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		if (getenv(kept[i]))
			strv_addf(&environment, "%s=%s", kept[i], getenv(kept[i]));
	if (chosen && *chosen && home_find(&home, &err) == 0)
		strv_addf(&environment, "SANDBOXD_HOME=%s", home.state);
	return environment ?: xcalloc(1, sizeof *environment);
}
