#include "cli/attach.h"

#include "cli/command.h"
#include "cli/show.h"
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
		show_note("the task reached its --timeout");
	else if (streq(cause, "rollback"))
		show_note("the sandbox was rolled back");
	return (int)json_get_int(exit, "code", EXIT_OURS);
}

int attach_run(struct session *session, bool terminal, json_object **ending, struct error *err)
{
	autojson json_object *end = NULL;

	session->terminal = terminal ? terminal_find() : -1;
	session->disarm = !terminal;
	session->may_detach &= terminal && session->copy_stdin && isatty(STDIN_FILENO);
	if (terminal && session->copy_stdin)
		terminal_make_raw();

	int result = session_run(session, &end, err);
	terminal_restore();
	if (result < 0)
		return result;
	if (!streq(json_get_string(end, "op", ""), "detached")) {
		if (ending)
			*ending = json_object_get(end);
		return report_exit(end, err);
	}

	/* The cursor is wherever the task left it. */
	if (isatty(STDERR_FILENO))
		fputc('\n', stderr);
	if (streq(json_get_string(end, "reason", ""), "displaced"))
		show_note("another client has attached to %s", session->name);
	else if (isatty(STDERR_FILENO))
		show_note("%1$s runs on; to return: sandboxctl attach %1$s", session->name);
	return ATTACH_DETACHED;
}

static int attach(const struct options *options, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *about = command_path("sandboxes", options->args[0], "");
	autofree char *path = command_path("sandboxes", options->args[0], "/attach");
	autojson json_object *sandbox = NULL;
	struct session session = { .channel = &channel,
				   .visitor = true,
				   .may_detach = true,
				   .notice = command_show_message };

	if (client_call("GET", about, NULL, &sandbox, err) < 0)
		return -err->code;

	json_object *process = json_get(json_get(sandbox, "plan"), "process");
	if (!json_length(json_get(process, "args"))) {
		error_set(err, EINVAL, "%s has no command to attach to", options->args[0]);
		return error_hint(err, "for a shell in it: sandboxctl exec -it %s sh",
				  options->args[0]);
	}
	if (client_session("POST", path, NULL, &channel, err) < 0 ||
	    session_attach(&session, err) < 0)
		return -err->code;

	bool terminal = json_get_bool(process, "terminal");
	session.copy_stdin = json_get_bool(process, "stdin") && !options_has(options, "no-stdin");
	if (isatty(STDIN_FILENO) && isatty(STDERR_FILENO))
		show_note("attached to %s; to detach, press %s", session.name,
			  terminal && session.copy_stdin ? "Ctrl-P and then Ctrl-Q" : "Ctrl-C");

	int result = attach_run(&session, terminal, NULL, err);
	return result == ATTACH_DETACHED ? EXIT_SUCCESS : result;
}

static const struct option_spec attach_options[] = {
	{ "no-stdin", 0, NULL, "Only watch; keep our standard input to ourselves" },
	{ NULL },
};

const struct command command_attach = {
	.name = "attach",
	.arguments = "NAME",
	.summary = "Join the main command of a sandbox that runs in the background",
	.details =
		"Its output from now on comes here, and if it was started with -i, our input goes "
		"to it. When it ends, we exit with its status.\n"
		"Ctrl-P and then Ctrl-Q detach from a command that was started with -it, and "
		"Ctrl-C from any other. It also runs on if we are killed, if our terminal hangs "
		"up, or if another client attaches.",
	.examples = "  sandboxctl run -dit --name shell busybox sh\n"
		    "  sandboxctl attach shell\n"
		    "  sandboxctl attach --no-stdin web\n",
	.options = { attach_options },
	.least_args = 1,
	.most_args = 1,
	.run = attach,
};
