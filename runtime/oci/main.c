/* sandbox-runtime: runc's command line, with a microVM behind it. */
#include "common/spawn.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/checkpoint.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/log.h"
#include "runtime/oci/stand_in.h"

/* What runc's exec exits with when the failure is not the command's own. */
#define EXIT_EXEC_FAILED 255

/* Those without help are options that engines pass, and that change nothing here. */
static const struct option_spec global_options[] = {
	{ "root", 0, "DIR", "Keep the containers' state here" },
	{ "home", 0, "DIR", "Use the daemon of this SANDBOXD_HOME" },
	{ "log", 0, "FILE", "Also add errors to this file" },
	{ "log-format", 0, "text|json", "Its format" },
	{ "systemd-cgroup", 0, NULL, "Have systemd make the cgroups" },
	{ "version", 'v', NULL, "Print the version" },
	{ "debug" },
	{ "rootless", 0, "BOOL" },
	{ "cgroup-manager", 0, "NAME" },
	{ "criu", 0, "PATH" },
	{ NULL },
};

/* clang-format off */
static const struct option_spec bundle_option[] = {
	{ "bundle", 'b', "DIR", "The folder that holds config.json (default: this one)" },
	{ NULL },
}, create_options[] = {
	{ "timings", 0, NULL, "Show where the launch spent its time" },
	{ "no-pivot" },
	{ "no-new-keyring" },
	{ NULL },
}, detach_option[] = {
	{ "detach", 'd', NULL, "Return once it has started" },
	{ "no-subreaper" },
	{ NULL },
}, keep_option[] = {
	{ "keep", 0, NULL, "Do not delete it when it has exited" },
	{ NULL },
}, exec_options[] = {
	{ "process", 'p', "FILE", "The process, as in config.json, in place of all that follow" },
	{ "tty", 't', NULL, "Give it a terminal" },
	{ "env", 'e', "NAME=VALUE", "Add a variable" },
	{ "cwd", 0, "DIR", "Its working folder" },
	{ "user", 'u', "UID[:GID]", "Its user" },
	{ "additional-gids", 'g', "GID", "Add a group" },
	{ "cap", 'c', "CAP_NAME", "Add a capability" },
	{ "no-new-privs", 0, NULL, "Set no_new_privs" },
	{ "apparmor", 0, "PROFILE" },
	{ "process-label", 0, "LABEL" },
	{ NULL },
}, all_option[] = {
	{ "all", 'a', NULL, "Signal every process in it" },
	{ NULL },
}, force_option[] = {
	{ "force", 'f', NULL, "Kill it first if it runs" },
	{ NULL },
}, format_option[] = {
	{ "format", 'f', "table|json", "How to print it" },
	{ NULL },
}, quiet_option[] = {
	{ "quiet", 'q', NULL, "Print only the IDs" },
	{ NULL },
}, update_options[] = {
	{ "resources", 'r', "FILE", "A linux.resources object, or - to read it from the input" },
	{ "memory", 0, "SIZE", "The memory limit" },
	{ "cpu-quota", 0, "MICROSECONDS", "CPU time in each period" },
	{ "cpu-period", 0, "MICROSECONDS", "That period" },
	{ "cpu-share", 0, "N", "Its weight against other containers" },
	{ "pids-limit", 0, "N", "The most processes" },
	{ NULL },
}, events_options[] = {
	{ "stats", 0, NULL, "Print once, and exit" },
	{ "interval", 0, "DURATION", "How often to print (default: 5s)" },
	{ NULL },
};

#define ID "ID", 1, 1
#define LOADED true
#define LOCKED true, true

static const struct command {
	const char *name, *summary;
	command_handler *run;
	const char *arguments;
	size_t least_args, most_args;
	const struct option_spec *options[OPTION_MAX_GROUPS];
	bool loaded; /* the first argument is a container that must exist */
	bool locked; /* and the command rewrites its state */
} commands[] = {
	{ "create", "Boot a container, and leave its process waiting", command_create, ID, { bundle_option, stand_in_options, create_options } },
	{ "start", "Let that process run", command_start, ID, { NULL }, LOCKED },
	{ "run", "Create, start, wait and delete", command_run, ID, { bundle_option, stand_in_options, create_options, detach_option, keep_option } },
	{ "exec", "Run another process in a container", command_exec, "ID [COMMAND...]", 1, SIZE_MAX, { exec_options, stand_in_options, detach_option }, LOADED },
	{ "kill", "Signal a container (default: TERM)", command_kill, "ID [SIGNAL]", 1, 2, { all_option }, LOADED },
	{ "pause", "Freeze a container", command_pause, ID, { NULL }, LOADED },
	{ "resume", "Let it go on", command_resume, ID, { NULL }, LOADED },
	{ "checkpoint", "Save a container to a folder, and delete it", command_checkpoint, ID, { checkpoint_options, checkpoint_keep_options }, LOADED },
	{ "restore", "Run a container on from a checkpoint", command_restore, ID, { bundle_option, checkpoint_options, stand_in_options, create_options, detach_option } },
	{ "update", "Change a container's limits", command_update, ID, { update_options }, LOCKED },
	{ "delete", "Remove a container", command_delete, ID, { force_option } },
	{ "state", "Print a container's state", command_state, ID, { NULL }, LOADED },
	{ "list", "List the containers", command_list, "", 0, 0, { format_option, quiet_option } },
	{ "ps", "List the host's processes that stand for a container's", command_ps, "ID [PS OPTIONS...]", 1, SIZE_MAX, { format_option }, LOADED },
	{ "events", "Print what a container uses", command_events, ID, { events_options }, LOADED },
	{ "features", "Print what this runtime supports, for engines", command_features, "" },
	{ "fields", "Print what is done with each field of config.json", command_fields, "" },
	{ "spec", "Write a sample config.json", command_spec, "", 0, 0, { bundle_option } },
};
/* clang-format on */

static void print_usage(FILE *out)
{
	fputs("Usage: sandbox-runtime [OPTIONS] COMMAND\n\nAn OCI runtime that gives each "
	      "container a microVM.\n\nCommands:\n",
	      out);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		fprintf(out, "  %-11s %s\n", commands[i].name, commands[i].summary);
	fputs("\nOptions:\n", out);
	options_print_help((const struct option_spec *[]){ global_options, NULL }, out);
}

/* containerd gives restore one option with a single dash. */
static void respell(char **words, command_handler *handler)
{
	static char respelled[] = "--no-subreaper";

	for (; handler == command_restore && *words; words++)
		if (streq(*words, respelled + 1))
			*words = respelled;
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
	respell(call->global.args + 1, command->run);
	if (options_parse(call->global.args + 1, command->options,
			  command->most_args == SIZE_MAX ? OPTIONS_BEFORE_ARGS : OPTIONS_ANYWHERE,
			  &call->own, err) < 0)
		/* Podman asks whether we restore into pods by looking for runc's words. */
		return strstr(err->message, "--lsm-mount-context needs")
			       ? error_wrap(err, "flag needs an argument")
			       : -err->code;
	if (options_has(&call->own, "help")) {
		printf("Usage: sandbox-runtime %s [OPTIONS] %s\n\n%s.\n\n", command->name,
		       command->arguments, command->summary);
		options_print_help(command->options, stdout);
		return EXIT_SUCCESS;
	}
	if (call->own.arg_count < command->least_args || call->own.arg_count > command->most_args)
		return error_set(err, EINVAL, "usage: sandbox-runtime %s [OPTIONS] %s",
				 command->name, command->arguments);

	autoclose int lock UNUSED =
		command->locked ? container_lock(call->root, call->own.args[0]) : -1;
	if (command->loaded &&
	    container_load(call->root, call->own.args[0], &call->container, err) < 0)
		return -err->code;
	return command->run(call, err);
}

/* Hooks change our working folder, so the paths that outlive one are made absolute first. */
static char *make_absolute(const char *path)
{
	autofree char *folder = path && *path != '/' ? getcwd(NULL, 0) : NULL;

	return folder ? xasprintf("%s/%s", folder, path) : xstrdup(path);
}

static int run(struct invocation *call, struct error *err)
{
	const struct options *global = &call->global;

	if (options_has(global, "version")) {
		puts("sandbox-runtime version " SANDBOXD_VERSION "\ncommit: v" SANDBOXD_VERSION
		     "\nspec: " OCI_VERSION);
		return EXIT_SUCCESS;
	}
	if (options_has(global, "help") || global->arg_count == 0) {
		print_usage(options_has(global, "help") ? stdout : stderr);
		return options_has(global, "help") ? EXIT_SUCCESS : EXIT_FAILURE;
	}

	const char *given = options_get(global, "home") ?: getenv("SANDBOXD_HOME");
	autofree char *home = given && *given ? make_absolute(given) : NULL;
	if (home)
		setenv("SANDBOXD_HOME", home, 1);
	return run_command(call, err);
}

int main(int argc, char **argv)
{
	struct invocation call = { 0 };
	struct error err;

	spawn_settle_in();
	stand_in_note_arguments(argv);

	int status = options_parse(argv + (argc > 0),
				   (const struct option_spec *[]){ global_options, NULL },
				   OPTIONS_BEFORE_ARGS, &call.global, &err);
	autofree char *root =
		make_absolute(options_get(&call.global, "root") ?: "/run/sandbox-runtime");
	autofree char *log = make_absolute(options_get(&call.global, "log"));
	bool is_exec = call.global.arg_count > 0 && streq(call.global.args[0], "exec");

	call.root = root;
	log_open(log, streq(options_get(&call.global, "log-format") ?: "", "json"));
	status = status ?: run(&call, &err);
	if (status < 0)
		log_entry("error", &err);
	container_free(&call.container);
	options_free(&call.own);
	options_free(&call.global);
	return status >= 0 ? status : is_exec ? EXIT_EXEC_FAILED : EXIT_FAILURE;
}
