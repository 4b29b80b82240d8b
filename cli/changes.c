/* The commands that review a workspace's changes, and apply them. */
#include "cli/changes.h"

#include "cli/command.h"
#include "cli/show.h"

/* A patch that is cut short looks whole, so its length is checked. */
static int copy_report(struct channel *channel, const char *head, int fd, const char *path,
		       struct error *err)
{
	autofree char *length = client_header(head, "Content-Length");
	uint64_t copied = 0;

	do {
		int written = file_write_all(fd, channel->in.data, channel->in.length);

		if (written == -EPIPE)
			return 0;
		if (written < 0)
			return error_sys(err, "cannot write %s", path);
		copied += channel->in.length;
		buf_drop(&channel->in, channel->in.length);
	} while (channel_wait(channel, err) == 0);

	if (copied == strtoull(length, NULL, 10))
		return 0;
	return error_set(err, EIO, "%s is incomplete: the daemon went away", path);
}

static int read_outcome(const char *head, json_object **outcome, struct error *err)
{
	autofree char *header = client_header(head, CLIENT_OUTCOME_HEADER);

	if (json_parse(header, strlen(header), outcome, err) < 0)
		return error_wrap(err, "the daemon's reply");
	return 0;
}

int changes_fetch(const char *name, const char *format, size_t limit, struct buf *report,
		  struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *route = command_path("sandboxes", name, "/diff");
	autojson json_object *body = json_object_new_object();
	autojson json_object *outcome = NULL;
	autofree char *head = NULL;

	json_set_string(body, "format", format);
	if (client_stream("POST", route, body, &channel, &head, err) < 0 ||
	    read_outcome(head, &outcome, err) < 0 || message_error(outcome, err) < 0)
		return -err->code;

	autofree char *length = client_header(head, "Content-Length");
	size_t size = MIN(strtoull(length, NULL, 10), limit);
	while (channel.in.length < size)
		if (channel_wait(&channel, err) < 0)
			return error_wrap(err, "the daemon's reply");
	buf_add(report, channel.in.data, size);
	return 0;
}

/* The report is escaped already, by the jailed program that wrote it. It goes to `path`, if set. */
static int fetch_report(const char *name, const char *action, json_object *body, const char *path,
			json_object **result, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autofree char *route = command_path("sandboxes", name, action);
	autojson json_object *outcome = NULL;
	autofree char *head = NULL;

	if (client_stream("POST", route, body, &channel, &head, err) < 0 ||
	    read_outcome(head, &outcome, err) < 0)
		return -err->code;

	autoclose int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
				: dup(STDOUT_FILENO);
	if (fd < 0)
		return error_sys(err, "cannot write %s", path ?: "the output");
	if (copy_report(&channel, head, fd, path ?: "the output", err) < 0)
		return -err->code;
	*result = json_object_get(json_get(outcome, "result"));
	return message_error(outcome, err);
}

static json_object *choose(const struct options *options)
{
	json_object *body = json_object_new_object();

	json_set_strv(body, "paths", options->args + 1);
	json_set_bool(body, "all", options_has(options, "all"));
	return body;
}

static void mention_commits(const char *name, json_object *counts)
{
	if (json_get_int(counts, "refs", 0) > 0)
		show_note(
			"commits were made inside; to fetch them: sandboxctl diff %s --bundle FILE",
			name);
}

static int diff(const struct options *options, struct error *err)
{
	const char *name = options->args[0], *bundle = options_get(options, "bundle");
	bool stat = options_has(options, "stat"), as_json = options_has(options, "json");
	autojson json_object *body = choose(options);
	autojson json_object *result = NULL;

	if (stat + as_json + (bundle != NULL) > 1 || (bundle && options->arg_count > 1))
		return error_set(
			err, EINVAL,
			"give one of --stat, --json and --bundle; a bundle takes no paths");
	json_set_string(body, "format",
			bundle    ? "bundle"
			: stat    ? "stat"
			: as_json ? "json"
				  : "patch");
	json_set_bool(body, "color", colour_wanted(stdout));
	if (fetch_report(name, "/diff", body, bundle, &result, err) < 0)
		return -err->code;

	if (bundle)
		show_line("%s: %lld commits; see its branches with: git ls-remote %s", bundle,
			  (long long)json_get_int(result, "commits", 0), bundle);
	else if (!as_json)
		mention_commits(name, result);
	return EXIT_SUCCESS;
}

static const struct option_spec all_option[] = {
	{ "all", 'a', NULL, "Include files that .gitignore names" }, { NULL }
};
static const struct option_spec diff_options[] = {
	{ "stat", 0, NULL, "List the files, not their contents" },
	{ "bundle", 0, "FILE", "Save the commits that were made inside, as a git bundle" },
	{ NULL },
};

const struct command command_diff = {
	.name = "diff",
	.arguments = "NAME [PATH...]",
	.summary = "Show the changes in a sandbox's workspace that are not yet applied",
	.examples = "  sandboxctl diff fix --stat\n"
		    "  sandboxctl diff fix src/\n",
	.progress = "Collecting the changes",
	.options = { diff_options, all_option, json_option },
	.least_args = 1,
	.most_args = MANY,
	.run = diff,
};

static int apply(const struct options *options, struct error *err)
{
	bool undo = options_has(options, "undo");
	autojson json_object *body = undo ? NULL : choose(options);
	autojson json_object *result = NULL;

	if (undo && (options->arg_count > 1 || options_has(options, "all")))
		return error_set(err, EINVAL,
				 "--undo reverses the whole of the last apply, and takes no paths");
	if (fetch_report(options->args[0], undo ? "/undo" : "/apply", body, NULL, &result, err) < 0)
		return -err->code;
	if (!undo)
		mention_commits(options->args[0], result);
	return EXIT_SUCCESS;
}

static const struct option_spec apply_options[] = { { "undo", 0, NULL, "Reverse the last apply" },
						    { NULL } };

const struct command command_apply = {
	.name = "apply",
	.arguments = "NAME [PATH...]",
	.summary = "Write the changes that diff showed into the project",
	.examples = "  sandboxctl apply fix\n"
		    "  sandboxctl apply fix --undo\n",
	.progress = "Applying",
	.options = { apply_options, all_option },
	.least_args = 1,
	.most_args = MANY,
	.run = apply,
};

void changes_after_run(const char *name)
{
	static const char *const kinds[] = { "changes", "refs", "ignored", "withheld" };
	autofree char *sandbox = command_path("sandboxes", name, "");
	autofree char *changes = command_path("sandboxes", name, "/changes");
	autojson json_object *counts = NULL;
	struct error err;
	int result = client_call("GET", changes, NULL, &counts, &err);
	int64_t total = 0;

	/* A sandbox that wrote nothing there has gone already. */
	if (result == -ENOENT)
		return;
	for (size_t i = 0; i < ARRAY_LEN(kinds); i++)
		total += json_get_int(counts, kinds[i], 0);
	if (result == 0 && total == 0 && client_call("DELETE", sandbox, NULL, NULL, &err) == 0)
		return;

	long long plain = json_get_int(counts, "changes", 0);
	if (plain > 0)
		show_note("%lld %s kept as %s", plain,
			  plain == 1 ? "change to the workspace is"
				     : "changes to the workspace are",
			  name);
	else
		show_note("what the task wrote in the workspace is kept as %s", name);
	fprintf(stderr,
		"  review: sandboxctl diff %1$s    apply: sandboxctl apply %1$s    discard: "
		"sandboxctl rm -f %1$s\n",
		name);
}
