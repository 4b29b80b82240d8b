/* The commands that start a process: run, create and exec. */
#include "cli/ceilings.h"
#include "cli/changes.h"
#include "cli/checkpoints.h"
#include "cli/command.h"
#include "cli/pull.h"
#include "cli/request.h"
#include "cli/show.h"
#include "common/session.h"
#include "common/terminal.h"

/* A task's own status speaks for itself. Anything else gets a line. */
static int report_exit(json_object *exit, struct error *err)
{
	const char *cause = json_get_string(exit, "cause", "");

	if (message_error(exit, err) < 0)
		return -err->code;
	if (streq(cause, "memory"))
		show_note("the task ran out of memory; give it more with --memory");
	else if (streq(cause, "disk"))
		show_note("the task failed with its disk full; give it more with --disk");
	else if (streq(cause, "timeout"))
		show_note("the sandbox reached its --timeout");
	else if (streq(cause, "rollback"))
		show_note("the sandbox was rolled back");
	return (int)json_get_int(exit, "code", EXIT_OURS);
}

static int run_attached(const char *path, json_object *body, const struct options *options,
			struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autojson json_object *exit = NULL;
	bool terminal = options_has(options, "tty");
	struct session session = {
		.channel = &channel,
		.copy_stdin = options_has(options, "interactive"),
		.terminal = terminal ? terminal_find() : -1,
		.interactive = true,
		.disarm = !terminal,
		.notice = command_show_message,
	};
	int result =
		client_session("POST", path, body, &channel, err) ?: session_attach(&session, err);

	show_progress(NULL);
	if (result < 0)
		return result;
	if (terminal && session.copy_stdin)
		terminal_make_raw();
	result = session_run(&session, &exit, err);
	terminal_restore();
	result = result < 0 ? result : report_exit(exit, err);
	if (json_get(json_get(body, "policy"), "workspace"))
		changes_after_run(session.name);
	return result;
}

static int launch_task(const struct options *options, json_object *plan, struct error *err)
{
	autofree char *path = ceilings_launch_path("/v1/runs", options);

	return run_attached(path, plan, options, err);
}

static int run(const struct options *options, struct error *err)
{
	autojson json_object *plan = NULL;

	if (request_plan(options, &plan, err) < 0)
		return -err->code;
	json_set_bool(plan, "sealed", true);
	return pull_around(options, plan, launch_task, err);
}

static const struct option_spec run_options[] = {
	{ "rm", 0, NULL, NULL }, /* Docker's habit, and what run does anyway */
	{ NULL },
};

const struct command command_run = {
	.name = "run",
	.arguments = "IMAGE [COMMAND...]",
	.summary = "Run one task in a sealed sandbox, which is gone when it ends",
	.examples = "  sandboxctl run busybox uname -a\n"
		    "  sandboxctl run --workspace . py python3 fix.py\n"
		    "  sandboxctl run -it --memory 256M busybox sh\n"
		    "  sandboxctl run -i --timeout 60s py python3 - <script.py\n",
	.options = { stdio_options, process_options, grant_options, policy_options, ceiling_options,
		     launch_options, pull_options, wait_option, run_options },
	.options_end = OPTIONS_BEFORE_ARGS,
	.least_args = 1,
	.most_args = MANY,
	.run = run,
};

static int launch_kept(const struct options *options, json_object *plan, struct error *err)
{
	autofree char *path = ceilings_launch_path("/v1/sandboxes", options);
	autojson json_object *sandbox = NULL;

	if (command_call_slowly("POST", path, plan, &sandbox, err) < 0)
		return -err->code;
	JSON_FOREACH(grant, json_get(sandbox, "grants"))
		show_published(grant.value);
	show_line("%s", json_get_string(sandbox, "name", ""));
	return EXIT_SUCCESS;
}

static int create(const struct options *options, struct error *err)
{
	autojson json_object *plan = NULL;

	if (request_plan(options, &plan, err) < 0)
		return -err->code;
	json_set_bool(plan, "keep", true);
	json_set_bool(plan, "sealed", options_has(options, "sealed"));
	return pull_around(options, plan, launch_kept, err);
}

static const struct option_spec create_options[] = {
	{ "sealed", 0, NULL, "Refuse exec" },
	{ NULL },
};

const struct command command_create = {
	.name = "create",
	.arguments = "IMAGE [COMMAND...]",
	.summary = "Start a sandbox that stays up for exec, or for as long as its command runs",
	.examples = "  sandboxctl create --name dev busybox\n"
		    "  sandboxctl create --name web py python3 -m http.server\n",
	.options = { process_options, grant_options, policy_options, ceiling_options,
		     launch_options, pull_options, wait_option, create_options },
	.options_end = OPTIONS_BEFORE_ARGS,
	.least_args = 1,
	.most_args = MANY,
	.run = create,
};

static int exec(const struct options *options, struct error *err)
{
	autofree char *path = command_path("sandboxes", options->args[0], "/exec");
	autojson json_object *process = NULL;

	if (request_process(options, options->args + 1 + streq(options->args[1], "--"), &process,
			    err) < 0 ||
	    (options_has(options, "checkpoint") &&
	     checkpoints_before_exec(options->args[0], err) < 0))
		return -err->code;
	return run_attached(path, process, options, err);
}

static const struct option_spec exec_options[] = {
	{ "checkpoint", 0, NULL, "Take a checkpoint first, and say its tag" },
	{ NULL },
};

const struct command command_exec = {
	.name = "exec",
	.arguments = "NAME COMMAND...",
	.summary = "Run a command in a sandbox that is up",
	.examples = "  sandboxctl exec dev ls /\n"
		    "  sandboxctl exec --checkpoint dev sh upgrade.sh\n"
		    "  sandboxctl exec -it dev sh\n",
	.options = { stdio_options, process_options, exec_options },
	.options_end = OPTIONS_BEFORE_ARGS,
	.least_args = 2,
	.most_args = MANY,
	.run = exec,
};
