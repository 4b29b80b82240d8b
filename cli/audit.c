/* The commands that read the audit log. */
#include <inttypes.h>
#include <poll.h>

#include "cli/command.h"
#include "cli/reading.h"
#include "cli/show.h"
#include "cli/story.h"
#include "common/audit_page.h"
#include "common/moment.h"
#include "common/text.h"

#define RECONNECT_MS 250

static void print_line(struct reading *reading, const char *line, size_t length)
{
	autojson json_object *record = NULL;
	struct error err;

	/* Only a terminal gets other bytes than the log's own, which the hashes cover. */
	if (reading->as_json && !reading->to_terminal) {
		fwrite(line, 1, length + 1, stdout);
	} else if (reading->as_json) {
		autofree char *copy = xstrndup(line, length);
		autofree char *safe = text_to_utf8_json(copy);

		puts(safe);
	} else if (json_parse(line, length, &record, &err) == 0) {
		story_print(record);
	} else {
		show_line("(a damaged record; see: sandboxctl audit verify)");
	}
}

static struct reading new_reading(bool as_json)
{
	return (struct reading){ .as_json = as_json,
				 .to_terminal = isatty(STDOUT_FILENO),
				 .visit = print_line };
}

/* A time such as "10m" is fixed here, so that it is the same for every page. */
static int add_moment(const struct options *options, const char *name, struct reading *reading,
		      struct error *err)
{
	struct units_text moment;

	if (!options_has(options, name))
		return 0;
	if (moment_parse(options_get(options, name), &moment, err) < 0)
		return error_wrap(err, "--%s", name);
	reading_add_parameter(reading, name, moment.text);
	return 0;
}

static int read_after(const struct options *options, uint64_t *after, struct error *err)
{
	const char *text = options_get(options, "after") ?: "0";

	if (!units_parse_uint(text, INT64_MAX - 1, after))
		return error_set(err, EINVAL, "--after: \"%.80s\" is not a record's number", text);
	return 0;
}

static int add_filters(const struct options *options, struct reading *reading, struct error *err)
{
	autobuf struct buf kinds = { 0 };
	uint64_t after;

	for (size_t i = 0; i < options->use_count; i++)
		if (streq(options->uses[i].name, "kind"))
			buf_printf(&kinds, "%s,", options->uses[i].value);

	autobuf struct buf list = { 0 };
	for (char *rest = buf_text(&kinds), *kind; (kind = strsep(&rest, ", "));) {
		if (*kind)
			buf_printf(&list, "%s%s", list.length ? "," : "", kind);
		if (*kind && story_similar_kind(kind))
			show_note("did you mean: --kind %s", story_similar_kind(kind));
	}
	if (kinds.length > 0)
		reading_add_parameter(reading, "kind", buf_text(&list));
	if (options->args[0])
		reading_add_parameter(reading, "sandbox", options->args[0]);
	if (add_moment(options, "since", reading, err) < 0 ||
	    add_moment(options, "until", reading, err) < 0 || read_after(options, &after, err) < 0)
		return -err->code;
	buf_printf(&reading->query, "after=%" PRIu64 "&", after);
	return 0;
}

static const struct option_spec kind_option[] = {
	{ "kind", 'k', "KIND,...", "Only these kinds; \"flow\" includes \"flow.end\"" },
	{ NULL },
};

static const struct option_spec start_options[] = {
	{ "since", 0, "TIME",
	  "From this time on: 15m for that long ago, or 2026-03-02T09:14 in UTC" },
	{ "after", 0, "SEQ", "From the record after this one" },
	{ NULL },
};

static const struct option_spec until_option[] = { { "until", 0, "TIME", "Before this time" },
						   { NULL } };

static int show(const struct options *options, struct error *err)
{
	autoreading struct reading reading = new_reading(options_has(options, "json"));

	if (add_filters(options, &reading, err) < 0 || reading_to_end(&reading, err) < 0)
		return -err->code;
	if (reading.count == 0 && options->args[0] && options->use_count == reading.as_json)
		return error_set(err, ENOENT, "the log has no sandbox named %s", options->args[0]);
	return EXIT_SUCCESS;
}

const struct command command_audit_show = {
	.name = "audit show",
	.arguments = "[NAME]",
	.summary = "Print the audit log, or one sandbox's part of it",
	.examples = "  sandboxctl audit show --since 1h\n"
		    "  sandboxctl audit show --kind flow,mount.write dev\n"
		    "  sandboxctl audit show --json dev | jq .host\n",
	.options = { kind_option, start_options, until_option, json_option },
	.most_args = 1,
	.run = show,
};

/* Following must not undo a shutdown, so it leaves starting the daemon to others. */
static int await_daemon(struct error *err)
{
	for (;;) {
		if (poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, RECONNECT_MS) > 0)
			return error_set(err, EPIPE, "the output was closed");

		autoclose int probe = client_connect(false, err);
		if (probe != -ESRCH)
			return MIN(probe, 0);
	}
}

static int follow_kinds(const struct options *options, const char *usual, struct error *err)
{
	autoreading struct reading reading = new_reading(options_has(options, "json"));

	if (usual && !options_has(options, "kind"))
		reading_add_parameter(&reading, "kind", usual);
	if (!options_has(options, "since") && !options_has(options, "after"))
		reading.cursor = xstrdup("end");
	if (add_filters(options, &reading, err) < 0 || reading_page(&reading, false, err) < 0)
		return -err->code;
	while (fflush(stdout) == 0 && !ferror(stdout)) {
		/* One that is shutting down has removed its socket, and still answers. */
		autoclose int probe = client_connect(false, err);
		int result = probe < 0 ? probe : 0;

		close_fd(&probe);
		result = result ?: reading_page(&reading, true, err);
		if (result == -EPIPE || result == -ESRCH)
			result = await_daemon(err);
		if (result < 0)
			return result == -EPIPE ? EXIT_SUCCESS : result;
	}
	return EXIT_SUCCESS;
}

static int follow_events(const struct options *options, struct error *err)
{
	return follow_kinds(options, AUDIT_EVENT_KINDS, err);
}

const struct command command_events = {
	.name = "events",
	.arguments = "[NAME]",
	.summary = "Print launches, execs, checkpoints, exits and removals as they happen",
	.details = "These are records of the audit log. For all of them, use audit follow.",
	.examples = "  sandboxctl events\n"
		    "  sandboxctl events --json --kind exit,exec.end dev\n",
	.options = { kind_option, start_options, json_option },
	.most_args = 1,
	.run = follow_events,
};

static int follow(const struct options *options, struct error *err)
{
	return follow_kinds(options, NULL, err);
}

const struct command command_audit_follow = {
	.name = "audit follow",
	.arguments = "[NAME]",
	.summary = "Print records as they are written",
	.examples = "  sandboxctl audit follow dev\n"
		    "  sandboxctl audit follow --since 10m --kind flow.denied\n",
	.options = { kind_option, start_options, json_option },
	.most_args = 1,
	.run = follow,
};

static void note_first(struct reading *reading, const char *line, size_t length)
{
	autojson json_object *record = NULL;
	struct error err;

	if (!reading->first_seq && json_parse(line, length, &record, &err) == 0)
		reading->first_seq = json_get_int(record, "seq", 0);
}

/* An export is an unbroken piece of the chain, so a time only chooses where it starts. */
static int find_start(const struct options *options, uint64_t *first, struct error *err)
{
	autoreading struct reading search = { .visit = note_first };

	if (read_after(options, first, err) < 0)
		return -err->code;
	++*first;
	if (!options_has(options, "since"))
		return 0;
	if (add_filters(options, &search, err) < 0 || reading_page(&search, false, err) < 0)
		return -err->code;
	*first = search.first_seq ?: INT64_MAX;
	return 0;
}

static int export(const struct options *options, struct error *err)
{
	autoreading struct reading reading = new_reading(true);
	autojson json_object *head = NULL;
	uint64_t first;

	if (find_start(options, &first, err) < 0)
		return -err->code;

	autofree char *path = xasprintf("/v1/audit/head?first=%" PRIu64, first);
	if (client_call("GET", path, NULL, &head, err) < 0)
		return -err->code;

	int64_t after = json_get_int(head, "first", 1) - 1, through = json_get_int(head, "seq", 0);
	buf_printf(&reading.query, "after=%" PRId64 "&through=%" PRId64 "&", after, through);
	if (through > after && reading_to_end(&reading, err) < 0)
		return -err->code;
	puts(json_text(head));
	if (!ferror(stdout) && reading.count != (uint64_t)(through - after)) {
		error_set(err, EBADMSG, "the export has %" PRIu64 " records, and its head %" PRId64,
			  reading.count, through - after);
		return error_hint(err, "if old records were removed meanwhile, export again; else "
				       "see: sandboxctl audit verify");
	}
	return EXIT_SUCCESS;
}

const struct command command_audit_export = {
	.name = "audit export",
	.arguments = "",
	.summary = "Print the log and a signed head, to be verified elsewhere",
	.examples = "  sandboxctl audit export >node.jsonl\n"
		    "  sandboxctl audit export --after 5000 >>node.jsonl\n",
	.options = { start_options },
	.run = export,
};
