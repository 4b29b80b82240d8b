#include "cli/request.h"

#include <libgen.h>
#include <sys/ioctl.h>

#include "cli/ceilings.h"
#include "common/strv.h"
#include "common/terminal.h"
#include "policy/config.h"
#include "policy/secret_value.h"

const struct option_spec launch_options[] = {
	{ "name", 0, "NAME", "Name the sandbox" },
	{ "label", 'l', "KEY=VALUE", "Label it" },
	{ "entrypoint", 0, "PROGRAM", "Replace the image's Entrypoint and Cmd" },
	{ NULL },
};

const struct option_spec grant_options[] = {
	{ "mount", 0, "SRC:DST[:rw]",
	  "Share a host folder or file, live; read-only unless it says rw" },
	{ "allow", 0, "HOST[:PORTS]",
	  "Let it reach a host, *.DOMAIN or range (add /udp for UDP); pypi, npm, apt or github; "
	  "or only 'GET https://HOST/PATH/*'" },
	{ "secret", 0, "NAME[=@FILE]@HOST", "Let it use our $NAME with a host, without seeing it" },
	{ "publish", 'p', "[HOSTPORT:]PORT", "Make one of its ports reachable on our localhost" },
	{ NULL },
};

/* These but "policy", the grants and the ceilings are the flags of launch_policy_from_flag. */
const struct option_spec policy_options[] = {
	{ "workspace", 0, "DIR",
	  "Give it a private copy of a project at /workspace; see diff, apply" },
	{ "volume", 0, "NAME:DST", "Attach a disk that outlives it" },
	{ "policy", 0, "FILE", "Take grants and ceilings from a file; flags add to it" },
	{ NULL },
};

const struct option_spec process_options[] = {
	{ "env", 'e', "NAME[=VALUE]", "Set a variable; with no value, pass on ours" },
	{ "user", 'u', "USER[:GROUP]", "Run as this user, by name or number" },
	{ "workdir", 'w', "DIR", "Start in this folder" },
	{ NULL },
};

const struct option_spec stdio_options[] = {
	{ "interactive", 'i', NULL, "Pass our standard input on" },
	{ "tty", 't', NULL, "Give the command a terminal" },
	{ NULL },
};

struct path_context request_paths(void)
{
	static char base[PATH_MAX];

	return (struct path_context){ getcwd(base, sizeof base), getenv("HOME") };
}

bool request_is_in(const struct option_spec *group, const char *name)
{
	while (group->name && !streq(group->name, name))
		group++;
	return group->name != NULL;
}

int request_read_policy(const char *path, struct buf *text, char **base, struct error *err)
{
	autofree char *copy = xstrdup(path);

	/* What comes from a pipe has no folder of its own. */
	*base = after_prefix(path, "/dev/") ? getcwd(NULL, 0) : realpath(dirname(copy), NULL);
	return file_read(AT_FDCWD, path, CONFIG_MAX_BYTES, text, err);
}

static int read_file(const char *path, struct launch_policy *policy, struct error *err)
{
	autobuf struct buf text = { 0 };
	autofree char *base = NULL;

	if (request_read_policy(path, &text, &base, err) < 0)
		return -err->code;

	const char *bytes = buf_text(&text);
	if (launch_policy_from_text(bytes, text.length,
				    &(struct path_context){ base, request_paths().home }, policy,
				    err) < 0)
		return error_wrap(err, "%s", path);
	return 0;
}

int request_policy(const struct options *options, struct launch_policy *policy, struct error *err)
{
	const struct option_use *end = options->uses + options->use_count;
	const struct path_context paths = request_paths();

	/* Files first, so that a flag wins wherever it stands. */
	for (const struct option_use *use = options->uses; use < end; use++)
		if (streq(use->name, "policy") && read_file(use->value, policy, err) < 0)
			return -err->code;
	for (const struct option_use *use = options->uses; use < end; use++)
		if ((request_is_in(grant_options, use->name) ||
		     request_is_in(ceiling_options, use->name) ||
		     request_is_in(policy_options, use->name)) &&
		    !streq(use->name, "policy") &&
		    launch_policy_from_flag(use->name, use->value, &paths, policy, err) < 0)
			return error_wrap(err, "--%s", use->name);
	return 0;
}

int request_secret(const struct grant *grant, json_object **value, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (!grant->file && !getenv(grant->name)) {
		error_set(err, EINVAL, "cannot grant the secret %s: it is not set here",
			  grant->name);
		return error_hint(err, "export it, or name a file: --secret %s=@FILE@HOST",
				  grant->name);
	}
	if (!grant->file)
		buf_add_text(&text, getenv(grant->name));
	else if (file_read(AT_FDCWD, grant->file, MIB, &text, err) < 0)
		return error_wrap(err, "the secret %s", grant->name);

	const char *bytes = buf_text(&text);
	size_t length = text.length;
	/* An editor leaves a line end in a file. */
	length -= grant->file && length && bytes[length - 1] == '\n';
	length -= length < text.length && length && bytes[length - 1] == '\r';
	if (secret_value_check(grant, bytes, length, err) < 0)
		return -err->code;
	*value = json_object_new_string_len(bytes, (int)length);
	return 0;
}

static int read_secrets(const struct launch_policy *policy, json_object *values, struct error *err)
{
	for (size_t i = 0; i < policy->grant_count; i++) {
		json_object *value = NULL;

		if (policy->grants[i].kind != GRANT_SECRET)
			continue;
		if (request_secret(&policy->grants[i], &value, err) < 0)
			return -err->code;
		secret_value_put(values, &policy->grants[i], value);
	}
	return 0;
}

static int add_variable(char ***env, const char *given, struct error *err)
{
	if (strchr(given, '=')) {
		strv_set_env(env, given);
		return 0;
	}
	if (!getenv(given)) {
		error_set(err, EINVAL, "cannot pass on %s: it is not set here", given);
		return error_hint(err, "export it, or give a value: -e %s=VALUE", given);
	}
	autofree char *entry = xasprintf("%s=%s", given, getenv(given));
	strv_set_env(env, entry);
	return 0;
}

int request_process(const struct options *options, char *const *args, json_object **process,
		    struct error *err)
{
	autostrv char **env = NULL;
	struct winsize size = { 0 };

	for (const struct option_use *use = options->uses; use < options->uses + options->use_count;
	     use++)
		if (streq(use->name, "env") && add_variable(&env, use->value, err) < 0)
			return -err->code;

	*process = json_object_new_object();
	json_set_strv(*process, "args", args);
	json_set_strv(*process, "env", env);
	json_set_string(*process, "user", options_get(options, "user"));
	json_set_string(*process, "cwd", options_get(options, "workdir"));
	json_set_bool(*process, "stdin", options_has(options, "interactive"));
	json_set_bool(*process, "terminal", options_has(options, "tty"));
	if (options_has(options, "tty") && ioctl(terminal_find(), TIOCGWINSZ, &size) == 0) {
		json_set_int(*process, "rows", size.ws_row);
		json_set_int(*process, "columns", size.ws_col);
	}
	return 0;
}

int request_plan(const struct options *options, json_object **plan, struct error *err)
{
	const char *entrypoint = options_get(options, "entrypoint");
	char *const *command = options->args + 1;
	autolaunch struct launch_policy policy = { 0 };
	autostrv char **args = NULL;
	autostrv char **labels = NULL;
	autojson json_object *secrets = json_object_new_object();
	json_object *process = NULL;

	if (entrypoint && *entrypoint)
		strv_add(&args, entrypoint);
	strv_extend(&args, command + (*command && streq(*command, "--")));
	if (request_policy(options, &policy, err) < 0 || read_secrets(&policy, secrets, err) < 0 ||
	    request_process(options, args, &process, err) < 0)
		return -err->code;
	for (const struct option_use *use = options->uses; use < options->uses + options->use_count;
	     use++)
		if (streq(use->name, "label"))
			strv_addf(&labels, "%s%s", use->value, strchr(use->value, '=') ? "" : "=");

	*plan = json_object_new_object();
	json_set_string(*plan, "name", options_get(options, "name"));
	json_set_string(*plan, "image", options->args[0]);
	json_set_strv(*plan, "labels", labels);
	json_set_bool(*plan, "skip_entrypoint", entrypoint != NULL);
	json_set(*plan, "policy", launch_policy_to_json(&policy));
	json_set(*plan, "process", process);
	json_set(*plan, "secrets", take(secrets));
	return 0;
}
