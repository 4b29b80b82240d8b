#include "runtime/oci/hooks.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>

#include "common/session.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "runtime/oci/log.h"

#define QUOTE_LIMIT 600

const char *const hook_stages[] = {
	"prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop",
	NULL
};

int hooks_check(json_object *hooks, struct error *err)
{
	static const struct json_key keys[] = {
		{ "path", JSON_STRING, true },
		{ "args", JSON_STRINGS },
		{ "env", JSON_STRINGS },
		{ "timeout", JSON_INT },
		{ NULL },
	};

	for (const char *const *stage = hook_stages; *stage; stage++) {
		JSON_FOREACH(hook, json_get(hooks, *stage)) {
			if (json_check_keys(hook.value, keys, JSON_IGNORE_UNKNOWN, err) < 0)
				return error_wrap(err, "hooks.%s", *stage);
			if (*json_get_string(hook.value, "path", "") != '/' ||
			    json_get_int(hook.value, "timeout", 1) <= 0)
				return error_set(err, EINVAL,
						 "hooks.%s: a path must be absolute, and a timeout "
						 "above zero",
						 *stage);
		}
	}
	return 0;
}

static int launch_on_host(json_object *hook, const void *context UNUSED)
{
	const char *path = json_get_string(hook, "path", "");
	autostrv char **args = json_get_strv(hook, "args");
	autostrv char **env = json_get_strv(hook, "env");

	if (!args)
		strv_add(&args, path);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	execve(path, args, env ?: environ);
	dprintf(STDERR_FILENO, "%s", strerror(errno));
	return EXIT_NOT_FOUND;
}

/* Gives its status, or -1 if it had to be killed. */
static int await(pid_t pid, int64_t seconds)
{
	autoclose int pidfd = pidfd_open(pid, 0);
	bool late = seconds > 0 && poll(&(struct pollfd){ pidfd, POLLIN }, 1,
					(int)MIN(seconds, INT_MAX / 1000) * 1000) == 0;

	if (late)
		kill(pid, SIGKILL);

	int status = spawn_wait(pid);
	return late ? -1 : status;
}

/* Files, unlike pipes, need no reader, and do not make us wait for what a hook leaves running. */
static int run_one(json_object *hook, json_object *state, hook_launcher *launch,
		   const void *context, struct error *err)
{
	const char *text = json_text(state);
	const int64_t seconds = json_get_int(hook, "timeout", 0);
	autoclose int input = memfd_create("state", MFD_CLOEXEC);
	autoclose int output = memfd_create("output", MFD_CLOEXEC);
	pid_t pid = output < 0 || pwrite(input, text, strlen(text), 0) < 0 ? -1 : fork();
	char said[QUOTE_LIMIT] = "";

	if (pid < 0)
		return error_sys(err, "cannot start it");
	if (pid == 0)
		_exit(spawn_arrange((int[]){ input, output, output }, 3) < 0
			      ? EXIT_OURS
			      : launch(hook, context));

	int status = await(pid, seconds);
	if (status == 0)
		return 0;
	if (status < 0)
		return error_set(err, ETIMEDOUT, "it ran past its timeout of %lld s",
				 (long long)seconds);
	for (ssize_t end = pread(output, said, sizeof said - 1, 0); end > 0 && said[--end] == '\n';)
		said[end] = '\0';
	return error_set(err, EIO, "exit status %d%s%s", status, *said ? ": " : "", said);
}

int hooks_launch(json_object *hooks, const char *stage, json_object *state, hook_launcher *launch,
		 const void *context, struct error *err)
{
	JSON_FOREACH(hook, json_get(hooks, stage)) {
		if (run_one(hook.value, state, launch, context, err) == 0)
			continue;
		error_wrap(err, "error running %s hook #%zu (%s)", stage, hook.next - 1,
			   json_get_string(hook.value, "path", ""));
		if (!streq(stage, "poststop"))
			return -err->code;
		log_entry("warning", err);
	}
	return 0;
}

int hooks_run(json_object *hooks, const char *stage, json_object *state, struct error *err)
{
	/* As with runc, a hook starts in the bundle. */
	if (json_length(json_get(hooks, stage)) > 0 &&
	    chdir(json_get_string(state, "bundle", "/")) < 0 && chdir("/") < 0)
		return error_sys(err, "cannot enter the bundle");
	return hooks_launch(hooks, stage, state, launch_on_host, NULL, err);
}
