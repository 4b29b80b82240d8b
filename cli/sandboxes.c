/* The commands that look at sandboxes, and stop, start and remove them. */
#include <inttypes.h>

#include "cli/ceilings.h"
#include "cli/choice.h"
#include "cli/command.h"
#include "cli/execs.h"
#include "cli/show.h"
#include "common/output.h"
#include "common/short_id.h"
#include "common/text.h"
#include "common/units.h"
#include "policy/grant.h"

#define FOLLOW_INTERVAL_US 100000

static void add_row(struct table *table, json_object *sandbox)
{
	autofree char *outcome = show_outcome(json_get(sandbox, "exit"));
	autofree char *age = show_age(json_get_string(sandbox, "created", ""));
	autofree char *command = show_command(sandbox, 40);
	const char *name = json_get_string(sandbox, "name", "");
	const char *status = json_get_string(sandbox, "status", "");

	table_add(table, "%.*s", short_id_width(name), name);
	table_add(table, json_get(sandbox, "exit") ? "%s (%s)" : "%s%.0s", status, outcome);
	if (streq(status, "running"))
		table_colour(table, COLOUR_GREEN);
	else if (json_get(sandbox, "exit") && !streq(outcome, "exit 0"))
		table_colour(table, COLOUR_YELLOW);
	table_add(table, "%s", json_get_string(sandbox, "image", "-"));
	table_add(table, "%s, %s", json_get_string(sandbox, "backend", ""),
		  json_get_bool(sandbox, "emulated") ? "emulated" : "kvm");
	table_add(table, "%s", age);
	table_add(table, "%s", command);
}

static int list(const struct options *options, struct error *err)
{
	static const char *const headings[] = { "NAME",    "STATUS",  "IMAGE", "BACKEND",
						"CREATED", "COMMAND", NULL };
	autofree char *query = choice_query(options);
	autofree char *chosen = xasprintf("sandboxes?%s", query);

	return command_list(options, chosen, headings, add_row, err);
}

/* Docker's habit, and what ls does anyway */
static const struct option_spec all_option[] = { { "all", 'a', NULL, NULL }, { NULL } };

const struct command command_ls = {
	.name = "ls",
	.arguments = "",
	.summary = "List sandboxes",
	.examples = "  sandboxctl ls\n"
		    "  sandboxctl ls -q --label job=7 --status running\n",
	.options = { choice_options, list_options, all_option },
	.run = list,
};

static int inspect(const struct options *options, struct error *err)
{
	autofree char *path = command_path("sandboxes", options->args[0], "");

	return command_print(path, NULL, err);
}

const struct command command_inspect = {
	.name = "inspect",
	.arguments = "NAME",
	.summary = "Show a sandbox's plan, digests and guards, as JSON",
	.examples = "  sandboxctl inspect dev\n",
	.options = { json_option },
	.least_args = 1,
	.most_args = 1,
	.run = inspect,
};

static int print_record(int fd, const char *data, size_t size, struct error *err)
{
	static int states[3];
	autobuf struct buf safe = { 0 };
	bool terminal = isatty(fd);

	if (terminal)
		text_disarm(&states[fd], data, size, &safe);
	if (file_write_all(fd, terminal ? safe.data : data, terminal ? safe.length : size) < 0)
		return error_sys(err, "cannot write the output");
	return 0;
}

/* Prints the whole records from the offset on, and moves the offset past them. */
static int print_logs(const char *subject, uint64_t *offset, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *path = xasprintf("%s/logs?from=%" PRIu64, subject, *offset);
	autofree char *head = NULL;
	struct buf *log = &channel.in;
	struct output_record record;

	if (client_stream("GET", path, NULL, &channel, &head, err) < 0)
		return -err->code;
	if (file_read_fd(channel.fd, 2 * OUTPUT_MOST_KEPT, log) < 0)
		return error_sys(err, "cannot read the log");

	autofree char *header = client_header(head, OUTPUT_OFFSET_HEADER);
	uint64_t first = strtoull(header, NULL, 10);
	if (first > MAX(*offset, sizeof(struct output_header)))
		show_note("earlier output is not kept");
	for (*offset = first; log->length >= sizeof record;
	     *offset += sizeof record + record.length) {
		memcpy(&record, log->data, sizeof record);
		if ((record.stream != STDOUT_FILENO && record.stream != STDERR_FILENO) ||
		    record.length > log->length - sizeof record)
			break;
		if (print_record((int)record.stream, log->data + sizeof record, record.length,
				 err) < 0)
			return -err->code;
		buf_drop(log, sizeof record + record.length);
	}
	return 0;
}

static bool still_runs(const char *path)
{
	autojson json_object *sandbox = NULL;
	struct error err;

	return client_call("GET", path, NULL, &sandbox, &err) == 0 && !json_get(sandbox, "exit");
}

static int logs(const struct options *options, struct error *err)
{
	autofree char *subject = execs_path(options->args[0], options_get(options, "exec"), "");
	uint64_t offset = 0;

	for (;; usleep(FOLLOW_INTERVAL_US)) {
		/* Asking first means that the last read comes after the last write. */
		bool more = options_has(options, "follow") && still_runs(subject);
		bool begun = offset > 0;
		int result = print_logs(subject, &offset, err);

		if (result == -EPIPE || ((result == -ENOENT || result == -ESRCH) && begun))
			return EXIT_SUCCESS;
		if (result < 0 || !more)
			return result;
	}
}

static const struct option_spec logs_options[] = {
	{ "follow", 'f', NULL, "Keep printing until the command ends" },
	{ "exec", 0, "ID", "That of a command in the background instead" },
	{ NULL },
};

const struct command command_logs = {
	.name = "logs",
	.arguments = "NAME",
	.summary = "Print the latest output of a sandbox's main command",
	.examples = "  sandboxctl logs -f web\n",
	.options = { logs_options },
	.least_args = 1,
	.most_args = 1,
	.run = logs,
};

static int stop_one(const struct options *options, const char *name, struct error *err)
{
	autofree char *path = command_path("sandboxes", name, "/stop");
	autojson json_object *body = json_object_new_object();

	json_set_string(body, "timeout", options_get(options, "timeout"));
	return client_call("POST", path, body, NULL, err);
}

static int stop(const struct options *options, struct error *err UNUSED)
{
	return command_for_each(options, stop_one);
}

static const struct option_spec stop_options[] = {
	{ "timeout", 't', "TIME", "Kill it if it has not exited after this long (default: 10s)" },
	{ NULL },
};

const struct command command_stop = {
	.name = "stop",
	.arguments = "NAME...",
	.summary = "Stop sandboxes, keeping their files",
	.examples = "  sandboxctl stop dev\n"
		    "  sandboxctl stop -t 0s try-1 try-2\n",
	.progress = "Stopping",
	.options = { stop_options },
	.least_args = 1,
	.most_args = MANY,
	.run = stop,
};

int command_note_lost_secrets(json_object *sandbox, struct error *err)
{
	JSON_FOREACH(entry, json_get(sandbox, "lost_secrets")) {
		autogrant struct grant lost = { 0 };

		if (grant_from_json(entry.value, &(struct path_context){ 0 }, &lost, err) < 0)
			return -err->code;

		autofree char *flags = grant_to_flags(&lost);
		show_note(
			"the secret %s was lost at the stop; give it again: sandboxctl grant %s %s",
			lost.name, json_get_string(sandbox, "name", ""), flags);
	}
	return 0;
}

static int start_one(const struct options *options, const char *name, struct error *err)
{
	autofree char *suffix = ceilings_launch_path("/start", options);
	autofree char *path = command_path("sandboxes", name, suffix);
	autojson json_object *sandbox = NULL;

	if (command_call_slowly("POST", path, NULL, &sandbox, err) < 0)
		return -err->code;
	JSON_FOREACH(grant, json_get(sandbox, "grants"))
		show_published(grant.value);
	return command_note_lost_secrets(sandbox, err);
}

static int start(const struct options *options, struct error *err UNUSED)
{
	return command_for_each(options, start_one);
}

const struct command command_start = {
	.name = "start",
	.arguments = "NAME...",
	.summary = "Start stopped sandboxes again, with their files and their last grants",
	.examples = "  sandboxctl start dev\n",
	.progress = "Starting the sandbox",
	.options = { wait_option },
	.least_args = 1,
	.most_args = MANY,
	.run = start,
};

static int remove_one(const struct options *options, const char *name, struct error *err)
{
	return command_remove("sandboxes", name, options_has(options, "force") ? "?force=1" : "",
			      err);
}

static int remove_sandboxes(const struct options *options, struct error *err)
{
	autofree char *query = choice_query(options);
	const bool many = *query || options_has(options, "all");

	if (many == (options->arg_count > 0)) {
		error_set(err, EINVAL,
			  many ? "give rm names or a choice of sandboxes, not both"
			       : "rm needs NAME..., --label, --status or --all");
		return error_hint(err, "see: sandboxctl rm --help");
	}
	if (many)
		return choice_remove(options, err);
	return command_for_each(options, remove_one);
}

static const struct option_spec remove_options[] = {
	{ "force", 'f', NULL, "Kill it if it is running, and discard unapplied changes" },
	{ "all", 'a', NULL, "Every sandbox" },
	{ NULL },
};

const struct command command_rm = {
	.name = "rm",
	.arguments = "[NAME...]",
	.summary = "Remove sandboxes, and all that they wrote",
	.examples = "  sandboxctl rm -f dev\n"
		    "  sandboxctl rm -f --label job=7\n"
		    "  sandboxctl rm --status stopped\n",
	.progress = "Removing",
	.options = { remove_options, choice_options },
	.most_args = MANY,
	.run = remove_sandboxes,
};
