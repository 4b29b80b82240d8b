#include "cli/report/summary.h"

#include "cli/reading.h"
#include "cli/show.h"
#include "common/text.h"

#define LONGEST_SUBJECT 100

const struct option_spec summary_options[] = {
	{ "summary", 0, "auto|always|never",
	  "Say what it reached, was denied and changed (default: auto, at a terminal)" },
	{ NULL },
};

struct section {
	FILE *out;
	const char *label; /* of its first line */
	enum colour colour;
	size_t most, count;
};

/* The end of a path says most, so a long one loses its middle. */
static char *shorten(const char *subject)
{
	size_t length = strlen(subject), head = LONGEST_SUBJECT / 2, tail = length - head;

	if (length <= LONGEST_SUBJECT)
		return xstrdup(subject);
	while (head > 0 && (subject[head] & 0xc0) == 0x80)
		head--;
	while ((subject[tail] & 0xc0) == 0x80)
		tail++;
	return xasprintf("%.*s...%s", (int)head, subject, subject + tail);
}

static void print_line(struct section *section, const char *subject, const char *detail)
{
	autofree char *label = xasprintf("  %-9s", section->label);
	autofree char *brief = shorten(subject);
	autofree char *safe_subject = text_escape(brief);
	autofree char *safe_detail = text_escape(detail);

	colour_print(section->out, *section->label ? section->colour : COLOUR_NONE, label);
	fprintf(section->out, "%s%s", safe_subject, *detail ? "  " : "");
	colour_print(section->out, COLOUR_DIM, safe_detail);
	fputc('\n', section->out);
	section->label = "";
}

static void add(struct section *section, const char *subject, const char *detail)
{
	if (section->count++ < section->most)
		print_line(section, subject, detail);
}

static void add_changes(struct section *section, json_object *changes)
{
	JSON_FOREACH(change, json_get(changes, "changes")) {
		autofree char *detail = xasprintf("%s in the workspace, not yet applied",
						  json_get_string(change.value, "change", ""));

		add(section, json_get_string(change.value, "path", ""), detail);
	}
}

void summary_print(const struct account *account, size_t most, FILE *out)
{
	struct section sections[] = {
		[TOPIC_REACHED] = { out, "reached", COLOUR_GREEN, most },
		[TOPIC_DENIED] = { out, "denied", COLOUR_RED, most },
		[TOPIC_CHANGED] = { out, "changed", COLOUR_YELLOW, most },
	};
	autofree char *outcome = account_outcome(account);
	autofree char *title = xasprintf("%s: %s", account->name, outcome);
	autofree char *safe = text_escape(title);

	colour_print(out, COLOUR_BOLD, safe);
	fputc('\n', out);
	for (enum topic topic = 0; topic < TOPIC_OTHER; topic++) {
		struct section *section = &sections[topic];
		json_object_iter finding;

		json_object_object_foreachC(account->findings[topic], finding) {
			autofree char *detail = account_tell(finding.val);

			add(section, finding.key, detail);
		}
		if (topic == TOPIC_CHANGED)
			add_changes(section, account->changes);

		autofree char *rest =
			xasprintf("and %s%zu more", account->left_out[topic] ? "over " : "",
				  section->count - MIN(section->count, most));
		if (section->count == 0)
			print_line(section, "nothing", topic == TOPIC_CHANGED ? "on the host" : "");
		else if (section->count > most || account->left_out[topic])
			print_line(section, section->count > most ? rest : "and more", "");
	}
}

static bool asked_for(const struct options *options, const char *when)
{
	return streq(options_get(options, "summary") ?: "auto", when);
}

int summary_check(const struct options *options, struct error *err)
{
	if (asked_for(options, "auto") || asked_for(options, "always") ||
	    asked_for(options, "never"))
		return 0;
	return error_set(err, EINVAL, "--summary takes auto, always or never");
}

char *summary_before_run(const struct options *options)
{
	autoreading struct reading reading = { 0 };
	struct error err;

	if (!asked_for(options, "always") && !(asked_for(options, "auto") && isatty(STDERR_FILENO)))
		return NULL;
	reading.cursor = xstrdup("end");
	reading_add_parameter(&reading, "kind", "none");
	return reading_page(&reading, false, &err) < 0 ? NULL : take(reading.cursor);
}

static bool has_news(const struct account *account)
{
	for (enum topic topic = 0; topic < TOPIC_OTHER; topic++)
		if (json_object_object_length(account->findings[topic]) > 0)
			return true;
	return json_length(json_get(account->changes, "changes")) > 0;
}

void summary_after_run(const struct options *options, const char *cursor, const char *name)
{
	autoaccount struct account account = { 0 };
	struct error err;

	if (!cursor)
		return;
	if (account_gather(name, cursor, &account, &err) < 0) {
		show_note("no summary: %s", err.message);
	} else if (asked_for(options, "always") || has_news(&account)) {
		fputc('\n', stderr);
		summary_print(&account, SUMMARY_USUAL_MOST, stderr);
		fprintf(stderr, "  in full: sandboxctl report %s\n", name);
	}
}
