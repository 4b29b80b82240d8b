/* The commands about execs in the background. */
#include "cli/execs.h"

#include "cli/command.h"
#include "cli/show.h"
#include "common/session.h"

const struct option_spec background_options[] = {
	{ "detach", 'd', NULL, "Run it in the background, and print its id; see execs" },
	{ "timeout", 0, "TIME", "After this long, kill it and all that it started" },
	{ NULL },
};

char *execs_path(const char *name, const char *id, const char *suffix)
{
	autofree char *encoded = client_encode(id ?: "");
	autofree char *rest = xasprintf("%s%s%s", id ? "/execs/" : "", encoded, suffix);

	return command_path("sandboxes", name, rest);
}

int execs_start(const struct options *options, json_object *process, struct error *err)
{
	autofree char *path = execs_path(options->args[0], NULL, "/execs");
	autojson json_object *started = NULL;

	if (options_has(options, "interactive"))
		return error_set(err, EINVAL,
				 "a command in the background has no input: give -d or -i");
	if (client_call("POST", path, process, &started, err) < 0)
		return -err->code;
	show_line("%s", json_get_string(started, "id", ""));
	return EXIT_SUCCESS;
}

static int list(const struct options *options, struct error *err)
{
	static const char *const headings[] = { "ID", "STATUS", "STARTED", "COMMAND", NULL };
	autofree char *path = execs_path(options->args[0], NULL, "/execs");
	autojson json_object *reply = NULL;

	if (options_has(options, "json"))
		return command_print(path, "execs", err);
	if (client_call("GET", path, NULL, &reply, err) < 0)
		return -err->code;

	struct table table = table_new(headings);
	JSON_FOREACH(exec, json_get(reply, "execs")) {
		autofree char *outcome = show_outcome(json_get(exec.value, "exit"));
		autofree char *age = show_age(json_get_string(exec.value, "started", ""));
		autofree char *command = show_command(exec.value, 60);

		table_add(&table, "%s", json_get_string(exec.value, "id", ""));
		table_add(&table, "%s", json_get(exec.value, "exit") ? outcome : "running");
		table_add(&table, "%s", age);
		table_add(&table, "%s", command);
	}
	table_print(&table);
	return EXIT_SUCCESS;
}

const struct command command_execs = {
	.name = "execs",
	.arguments = "NAME",
	.summary = "List the commands that exec -d started in a sandbox",
	.details =
		"They last as long as the sandbox runs. The latest 64 are kept, with their output.",
	.examples = "  sandboxctl execs dev\n"
		    "  sandboxctl logs -f --exec 5f0c2a9d71be dev\n",
	.options = { json_option },
	.least_args = 1,
	.most_args = 1,
	.run = list,
};

static int await(const struct options *options, struct error *err)
{
	autofree char *path = execs_path(options->args[0], options->args[1], "?wait=1h");

	for (;;) {
		autojson json_object *exec = NULL;

		if (client_call("GET", path, NULL, &exec, err) < 0 ||
		    message_error(json_get(exec, "exit"), err) < 0)
			return -err->code;
		if (json_get(exec, "exit"))
			return (int)json_get_int(json_get(exec, "exit"), "code", EXIT_OURS);
	}
}

const struct command command_wait = {
	.name = "wait",
	.arguments = "NAME ID",
	.summary = "Wait for a command in the background, and exit as it did",
	.examples = "  sandboxctl wait dev 5f0c2a9d71be\n",
	.least_args = 2,
	.most_args = 2,
	.run = await,
};

static int send_signal(const struct options *options, struct error *err)
{
	autofree char *path = execs_path(options->args[0], options->args[1], "/kill");
	autojson json_object *body = json_object_new_object();

	json_set_string(body, "signal", options_get(options, "signal"));
	return client_call("POST", path, body, NULL, err);
}

static const struct option_spec kill_options[] = {
	{ "signal", 's', "SIGNAL", "Send this to its process group instead, such as TERM" },
	{ NULL },
};

const struct command command_kill = {
	.name = "kill",
	.arguments = "NAME ID",
	.summary = "Kill a command in the background, and all that it started",
	.examples = "  sandboxctl kill dev 5f0c2a9d71be\n",
	.options = { kill_options },
	.least_args = 2,
	.most_args = 2,
	.run = send_signal,
};
