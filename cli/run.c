/* The commands that start a process: run, create and exec. */
#include "cli/attach.h"
#include "cli/ceilings.h"
#include "cli/changes.h"
#include "cli/checkpoints.h"
#include "cli/command.h"
#include "cli/execs.h"
#include "cli/progress.h"
#include "cli/pull.h"
#include "cli/report/summary.h"
#include "cli/request.h"
#include "cli/show.h"
#include "common/timings.h"

static const struct option_spec timings_option[] = {
	{ "timings", 0, NULL, "Show where the launch spent its time" },
	{ NULL },
};

/* `report` is the shim's, and `timings` has our own beginning. */
static void show_timings(json_object **timings, json_object *report)
{
	timings_merge(timings, json_get(report, "timings"));
	timings_mark(timings, TIMING_FINISH);
	show_progress(NULL);
	timings_print(*timings, json_get_string(report, "origin", NULL), stderr);
}

static int run_attached(const char *path, json_object *body, const struct options *options,
			const char *log_cursor, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	struct session session = {
		.channel = &channel,
		.copy_stdin = options_has(options, "interactive"),
		.interactive = true,
		.may_detach = json_get(body, "image") != NULL,
		.notice = command_show_message,
	};
	autojson json_object *timings = NULL, *ending = NULL;

	timings_mark(&timings, TIMING_BEGIN);
	int result =
		client_session("POST", path, body, &channel, err) ?: session_attach(&session, err);

	show_progress(NULL);
	if (result < 0)
		return result;
	result = attach_run(&session, options_has(options, "tty"), &ending, err);
	if (result == ATTACH_DETACHED)
		return EXIT_SUCCESS;
	if (ending && options_has(options, "timings"))
		show_timings(&timings, ending);
	progress_expect("Collecting the changes");
	summary_after_run(options, log_cursor, session.name);
	if (json_get(json_get(body, "policy"), "workspace"))
		changes_after_run(session.name);
	return result;
}

static int launch_task(const struct options *options, json_object *plan, struct error *err)
{
	autofree char *path = ceilings_launch_path("/v1/runs", options);
	autofree char *log_cursor = summary_before_run(options);

	return run_attached(path, plan, options, log_cursor, err);
}

static int launch_detached(const struct options *options, json_object *plan, struct error *err)
{
	const bool reuse = options_has(options, "reuse");
	autofree char *named = command_path("sandboxes", json_get_string(plan, "name", ""), "");
	autofree char *path = ceilings_launch_path(reuse ? named : "/v1/sandboxes", options);
	autojson json_object *sandbox = NULL, *timings = NULL;

	timings_mark(&timings, TIMING_BEGIN);
	if (command_call_slowly(reuse ? "PUT" : "POST", path, plan, &sandbox, err) < 0)
		return -err->code;
	if (options_has(options, "timings"))
		show_timings(&timings, sandbox);
	JSON_FOREACH(grant, json_get(sandbox, "grants"))
		show_published(grant.value);
	show_line("%s", json_get_string(sandbox, "name", ""));
	return EXIT_SUCCESS;
}

static int run(const struct options *options, struct error *err)
{
	autojson json_object *plan = NULL;

	if (summary_check(options, err) < 0 || request_plan(options, &plan, err) < 0)
		return -err->code;
	json_set_bool(plan, "sealed", true);
	return pull_around(options, plan,
			   options_has(options, "detach") ? launch_detached : launch_task, err);
}

static const struct option_spec run_options[] = {
	{ "detach", 'd', NULL, "Print its name and return; see attach and logs" },
	{ "rm", 0, NULL, NULL }, /* Docker's habit, and what run does anyway */
	{ NULL },
};

const struct command command_run = {
	.name = "run",
	.arguments = "IMAGE [COMMAND...]",
	.summary = "Run one task in a sealed sandbox, which is gone when it ends",
	.details = "The task gets nothing of ours but what the options grant: no network, no files "
		   "and no variables. We exit with its status.\n"
		   "With -it, Ctrl-P and then Ctrl-Q leave it running in the background.",
	.examples = "  sandboxctl run busybox uname -a\n"
		    "  sandboxctl run --workspace . py python3 fix.py\n"
		    "  sandboxctl run -it --memory 256M busybox sh\n"
		    "  sandboxctl run -i --timeout 60s py python3 - <script.py\n",
	.progress = "Starting the sandbox",
	.options = { stdio_options, process_options, grant_options, policy_options, ceiling_options,
		     launch_options, pull_options, wait_option, timings_option, summary_options,
		     run_options },
	.options_end = OPTIONS_BEFORE_ARGS,
	.least_args = 1,
	.most_args = MANY,
	.run = run,
};

static int create(const struct options *options, struct error *err)
{
	autojson json_object *plan = NULL;

	if (request_plan(options, &plan, err) < 0)
		return -err->code;
	if (options_has(options, "reuse") && !options_has(options, "name"))
		return error_set(err, EINVAL, "--reuse needs --name");
	json_set_bool(plan, "keep", true);
	json_set_bool(plan, "sealed", options_has(options, "sealed"));
	return pull_around(options, plan, launch_detached, err);
}

static const struct option_spec create_options[] = {
	{ "sealed", 0, NULL, "Refuse exec" },
	{ "reuse", 0, NULL, "Do nothing if this very command has created it already" },
	{ NULL },
};

const struct command command_create = {
	.name = "create",
	.arguments = "IMAGE [COMMAND...]",
	.summary = "Start a sandbox that stays up for exec, or for as long as its command runs",
	.details =
		"It prints the sandbox's name and returns. With -i, the command's input stays open "
		"for attach.",
	.examples = "  sandboxctl create --name dev busybox\n"
		    "  sandboxctl create --name web py python3 -m http.server\n",
	.progress = "Starting the sandbox",
	.options = { stdio_options, process_options, grant_options, policy_options, ceiling_options,
		     launch_options, pull_options, wait_option, timings_option, create_options },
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
	json_set_string(process, "timeout", options_get(options, "timeout"));
	if (options_has(options, "detach"))
		return execs_start(options, process, err);
	return run_attached(path, process, options, NULL, err);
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
		    "  sandboxctl exec --timeout 10m dev make test\n"
		    "  sandboxctl exec -d dev python3 -m http.server\n"
		    "  sandboxctl exec -it dev sh\n",
	.options = { stdio_options, process_options, background_options, exec_options },
	.options_end = OPTIONS_BEFORE_ARGS,
	.least_args = 2,
	.most_args = MANY,
	.run = exec,
};
