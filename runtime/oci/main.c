/* sandbox-runtime: runc's command line, with a microVM behind it. */
#include "common/json.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/units.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/commands.h"

static const struct option_spec global_options[] = {
	{ "root", 0, "DIR", "Keep the containers' state here" },
	{ "log", 0, "FILE", "Also add errors to this file" },
	{ "log-format", 0, "text|json", "Its format" },
	{ "version", 'v', NULL, "Print the version" },
	{ "systemd-cgroup" },
	/* Engines pass these, and they change nothing. */
	{ "debug" },
	{ "rootless", 0, "BOOL" },
	{ "cgroup-manager", 0, "NAME" },
	{ "criu", 0, "PATH" },
	{ NULL },
};

static const struct option_spec bundle_option[] = {
	{ "bundle", 'b', "DIR", "The folder that holds config.json (default: this one)" },
	{ NULL },
};

static const struct option_spec create_options[] = {
	{ "pid-file", 0, "FILE", "Write the pid that stands for the container here" },
	{ "console-socket", 0, "SOCKET", "Send the terminal's master here" },
	{ "preserve-fds", 0, "N" },
	{ "no-pivot" },
	{ "no-new-keyring" },
	{ NULL },
};

static const struct option_spec run_options[] = {
	{ "detach", 'd', NULL, "Return once it has started" },
	{ "no-subreaper" },
	{ NULL },
};
static const struct option_spec kill_options[] = {
	{ "all", 'a', NULL, "Signal every process in it" }, { NULL }
};
static const struct option_spec delete_options[] = {
	{ "force", 'f', NULL, "Kill it first if it runs" }, { NULL }
};

static const struct command {
	const char *name, *arguments, *summary;
	int (*run)(const struct invocation *call, struct error *err);
	size_t least_args, most_args;
	const struct option_spec *options[OPTION_MAX_GROUPS];
} commands[] = {
	{ "create",
	  "ID",
	  "Boot a container, and leave its process waiting",
	  command_create,
	  1,
	  1,
	  { bundle_option, create_options } },
	{ "start", "ID", "Let that process run", command_start, 1, 1 },
	{ "run",
	  "ID",
	  "Create, start, wait and delete",
	  command_run,
	  1,
	  1,
	  { bundle_option, create_options, run_options } },
	{ "state", "ID", "Print a container's state", command_state, 1, 1 },
	{ "kill",
	  "ID [SIGNAL]",
	  "Signal a container (default: TERM)",
	  command_kill,
	  1,
	  2,
	  { kill_options } },
	{ "delete", "ID", "Remove a container", command_delete, 1, 1, { delete_options } },
	{ "spec", "", "Write a sample config.json", command_spec, 0, 0, { bundle_option } },
};

static void print_usage(FILE *out)
{
	fputs("Usage: sandbox-runtime [OPTIONS] COMMAND\n\nAn OCI runtime that gives each "
	      "container a microVM.\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		fprintf(out, "  %-7s %-12s %s\n", commands[i].name, commands[i].arguments,
			commands[i].summary);
	fputs("\nOptions:\n", out);
	options_print_help((const struct option_spec *[]){ global_options, NULL }, out);
}

static int run_command(struct invocation *call, struct error *err)
{
	const struct command *command = commands;

	while (command < commands + ARRAY_LEN(commands) &&
	       !streq(command->name, call->global.args[0]))
		command++;
	if (command == commands + ARRAY_LEN(commands)) {
		error_set(err, ENOTSUP, "the command \"%s\" is not supported",
			  call->global.args[0]);
		return error_hint(err, "see: sandbox-runtime --help");
	}
	if (options_parse(call->global.args + 1, command->options, OPTIONS_ANYWHERE, &call->own,
			  err) < 0)
		return -err->code;
	if (options_has(&call->own, "help")) {
		printf("Usage: sandbox-runtime %s [OPTIONS] %s\n\n%s.\n\n", command->name,
		       command->arguments, command->summary);
		options_print_help(command->options, stdout);
		return EXIT_SUCCESS;
	}
	if (call->own.arg_count < command->least_args || call->own.arg_count > command->most_args)
		return error_set(err, EINVAL, "usage: sandbox-runtime %s [OPTIONS] %s",
				 command->name, command->arguments);
	return command->run(call, err);
}

static int run(char *const *words, struct invocation *call, struct error *err)
{
	const char *user_folder = geteuid() ? getenv("XDG_RUNTIME_DIR") : NULL;
	autofree char *default_root = xasprintf("%s/sandbox-runtime", user_folder ?: "/run");

	if (options_parse(words, (const struct option_spec *[]){ global_options, NULL },
			  OPTIONS_BEFORE_ARGS, &call->global, err) < 0)
		return -err->code;
	if (options_has(&call->global, "version")) {
		puts("sandbox-runtime version " SANDBOXD_VERSION "\nspec: " OCI_VERSION);
		return EXIT_SUCCESS;
	}
	if (options_has(&call->global, "help") || call->global.arg_count == 0) {
		print_usage(options_has(&call->global, "help") ? stdout : stderr);
		return options_has(&call->global, "help") ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	call->root = options_get(&call->global, "root") ?: default_root;
	int status = run_command(call, err);
	call->root = NULL;
	return status;
}

/* An engine shows its user only this one message, so the hint goes into it. */
static void log_error(const struct options *global, const struct error *err)
{
	const char *path = options_get(global, "log");
	autoclose int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
	autofree char *whole =
		*err->hint ? xasprintf("%s (%s)", err->message, err->hint) : xstrdup(err->message);
	autofree char *text = text_escape(whole);
	autojson json_object *entry = json_object_new_object();

	json_set_string(entry, "level", "error");
	json_set_string(entry, "msg", text);
	json_set_string(entry, "time", units_now().text);
	if (fd >= 0 && streq(options_get(global, "log-format") ?: "", "json"))
		dprintf(fd, "%s\n", json_text(entry));
	else if (fd >= 0)
		dprintf(fd, "time=\"%s\" level=error msg=%s\n", units_now().text,
			json_text(json_get(entry, "msg")));
}

int main(int argc, char **argv)
{
	struct invocation call = { 0 };
	struct error err;

	spawn_settle_in();
	int status = run(argv + (argc > 0), &call, &err);
	if (status < 0) {
		error_print(&err);
		log_error(&call.global, &err);
	}
	options_free(&call.own);
	options_free(&call.global);
	return status < 0 ? EXIT_FAILURE : status;
}
