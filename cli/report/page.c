/* The report command: one page of HTML, with no script and nothing to fetch. */
#include "cli/command.h"
#include "cli/report/html.h"
#include "cli/report/parts.h"
#include "cli/report/summary.h"
#include "cli/show.h"
#include "common/text.h"
#include "policy/ceiling.h"
#include "policy/grant.h"

#define LONGEST_COMMAND 600

static void add_head(struct buf *page, const struct account *account)
{
	html_printf(page,
		    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
		    "<meta http-equiv=\"Content-Security-Policy\" "
		    "content=\"default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; "
		    "form-action 'none'\">\n"
		    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
		    "<title>%s: sandboxd report</title>\n<style>\n",
		    account->name);
	buf_add_text(page, report_style);
	html_printf(page, "</style></head><body>\n");
}

static void add_header(struct buf *page, const struct account *account)
{
	json_object *launch = json_get(account->launch, "host");
	json_object *guest = json_get(account->exit, "guest");
	autofree char *outcome = account_outcome(account);
	autofree char *command = show_command(launch, LONGEST_COMMAND);
	const char *time = json_get_string(account->launch, "time", "");
	autofree char *day = xstrndup(time, strcspn(time, "T"));
	autofree char *hour =
		xstrndup(time + MIN(strlen(time), strlen(day) + 1), strlen("00:00:00"));
	bool fine = !account->exit || after_prefix(outcome, "exit 0");

	html_printf(page, "<header><h1>%s</h1><span class=\"pill %s\">%s</span></header>\n",
		    account->name, fine ? "reached" : "denied", outcome);
	if (!launch)
		return;
	html_printf(page, "<p class=\"about\">%s, started %s at %s UTC",
		    json_get_string(launch, "image", "An engine's container"), day, hour);
	if (account->runs > 1)
		html_printf(page, ", in the latest of %lld runs", (long long)account->runs);
	html_printf(page, ".%s</p>\n", guest ? " The exit status is the guest's own word." : "");
	if (json_length(json_get(launch, "command")) > 0)
		html_printf(page, "<pre class=\"card command\">%s</pre>\n", command);
	if (json_get_bool(launch, "emulated"))
		html_printf(page, "<p class=\"warning\">This guest was emulated, which is not a "
				  "security boundary.</p>\n");
}

static void add_finding(struct buf *page, const char *subject, const char *detail)
{
	html_printf(page, "<li><code>%s</code><span>%s</span></li>\n", subject, detail);
}

static void add_change(struct buf *page, json_object *change)
{
	autofree char *detail =
		xasprintf("%s in the workspace, +%lld -%lld", json_get_string(change, "change", ""),
			  (long long)json_get_int(change, "added", 0),
			  (long long)json_get_int(change, "removed", 0));

	add_finding(page, json_get_string(change, "path", ""), detail);
}

static void add_findings(struct buf *page, const struct account *account, enum topic topic)
{
	static const char *const words[][3] = {
		[TOPIC_REACHED] = { "reached", "Reached", "Nothing outside itself." },
		[TOPIC_DENIED] = { "denied", "Denied", "Nothing." },
		[TOPIC_CHANGED] = { "changed", "Changed", "Nothing on the host." },
	};
	json_object *changes =
		topic == TOPIC_CHANGED ? json_get(account->changes, "changes") : NULL;
	long long count = json_object_object_length(account->findings[topic]) +
			  (long long)json_length(changes);
	json_object_iter finding;

	html_printf(page, "<div id=\"%s\" class=\"card %s\"><h2>%s <b>%lld%s</b></h2><ul>\n",
		    words[topic][0], words[topic][0], words[topic][1], count,
		    account->left_out[topic] ? "+" : "");
	json_object_object_foreachC(account->findings[topic], finding) {
		autofree char *detail = account_tell(finding.val);

		add_finding(page, finding.key, detail);
	}
	JSON_FOREACH(change, changes)
		if (change.next <= ACCOUNT_MOST_FINDINGS)
			add_change(page, change.value);
	if (count == 0)
		html_printf(page, "<li class=\"none\">%s</li>", words[topic][2]);
	if (account->left_out[topic] || json_length(changes) > ACCOUNT_MOST_FINDINGS)
		html_printf(page, "<li class=\"none\">There are more than this page lists.</li>");
	html_printf(page, "</ul></div>\n");
}

static void add_term(struct buf *page, const char *term, const char *value)
{
	if (value && *value)
		html_printf(page, "<dt>%s</dt><dd>%s</dd>\n", term, value);
}

static void add_policy(struct buf *page, json_object *stored)
{
	autolaunch struct launch_policy policy = { 0 };
	autobuf struct buf ceilings = { 0 };
	struct error err;

	if (launch_policy_from_json(stored, &(struct path_context){ 0 }, &policy, &err) < 0) {
		add_term(page, "policy", json_text(stored));
		return;
	}
	add_term(page, "workspace", policy.workspace);
	for (size_t i = 0; i < policy.grant_count; i++) {
		autofree char *flags = grant_to_flags(&policy.grants[i]);

		add_term(page, i ? "" : "grants", flags);
	}
	JSON_FOREACH(volume, json_get(stored, "volumes"))
		add_term(page, "volume", json_get_string(volume.value, "name", NULL));
	for (const struct ceiling *ceiling = ceiling_table; ceiling->name; ceiling++)
		if (ceiling_get(ceiling, &policy.ceilings))
			buf_printf(&ceilings, "%s%s %s", ceilings.length ? ", " : "", ceiling->flag,
				   ceiling->quantity->format(ceiling_get(ceiling, &policy.ceilings))
					   .text);
	add_term(page, "ceilings", buf_text(&ceilings));
}

static void add_launch(struct buf *page, const struct account *account)
{
	json_object *launch = json_get(account->launch, "host");
	json_object *digests = json_get(launch, "digests");
	json_object_iter digest;

	if (!json_object_is_type(digests, json_type_object))
		return;
	html_printf(page, "<section id=\"launch\"><h2>Launch</h2><dl class=\"card\">\n");
	add_term(page, "id", account->id);
	add_term(page, "backend", json_get_string(launch, "backend", NULL));
	add_term(page, "exec", json_get_bool(launch, "sealed") ? "refused: sealed" : "allowed");
	add_term(page, "user", json_get_string(launch, "user", NULL));
	add_policy(page, json_get(launch, "policy"));
	json_object_object_foreachC(digests, digest) {
		autofree char *term = xasprintf("%s digest", digest.key);

		add_term(page, term, json_object_get_string(digest.val));
	}
	html_printf(page, "</dl></section>\n");
}

static json_object *fetch_history(const struct account *account)
{
	autofree char *path = command_path("sandboxes", account->id, "/stats");
	autojson json_object *stats = NULL;
	struct error err;

	if (!account->exit)
		client_call("GET", path, NULL, &stats, &err);
	return json_object_get(json_get(stats ?: json_get(account->exit, "host"), "history"));
}

static void add_page(struct buf *page, const struct account *account)
{
	autojson json_object *history = fetch_history(account);
	autofree char *now = xstrndup(units_now().text, strlen("0000-00-00T00:00:00"));

	add_head(page, account);
	add_header(page, account);
	html_printf(page, "<section class=\"findings\">\n");
	for (enum topic topic = 0; topic < TOPIC_OTHER; topic++)
		add_findings(page, account, topic);
	html_printf(page, "</section>\n");
	plots_add(page, history);
	timeline_add(page, account);
	patch_add(page, account);
	add_launch(page, account);
	html_printf(page,
		    "<footer>Written by sandboxctl " SANDBOXD_VERSION " at %sZ. This page is not "
		    "signed; the log is: <code>sandboxctl audit verify</code></footer>\n"
		    "</body></html>\n",
		    now);
}

static int save(const char *path, const struct buf *page, struct error *err)
{
	/* It quotes the project and the log, so it is its owner's until they share it. */
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0 || file_write_all(fd, page->data, page->length) < 0)
		return error_sys(err, "cannot write %s", path);
	return 0;
}

static int report(const struct options *options, struct error *err)
{
	const char *path = options_get(options, "output");
	autoaccount struct account account = { 0 };
	autobuf struct buf page = { 0 };

	if (path && options_has(options, "text"))
		return error_set(err, EINVAL, "give --output or --text, not both");
	if (account_gather(options->args[0], NULL, &account, err) < 0)
		return -err->code;
	if (options_has(options, "text")) {
		summary_print(&account, SIZE_MAX, stdout);
		return EXIT_SUCCESS;
	}

	add_page(&page, &account);
	if (path ? streq(path, "-") : !isatty(STDOUT_FILENO)) {
		fwrite(page.data, 1, page.length, stdout);
		return EXIT_SUCCESS;
	}

	autofree char *usual = xasprintf("%s-report.html", options->args[0]);
	if (save(path ?: usual, &page, err) < 0)
		return -err->code;
	if (isatty(STDOUT_FILENO)) {
		summary_print(&account, SUMMARY_USUAL_MOST, stdout);
		show_line("  in full: %s", path ?: usual);
	}
	return EXIT_SUCCESS;
}

static const struct option_spec report_options[] = {
	{ "output", 'o', "FILE",
	  "Write the page here (default: NAME-report.html at a terminal, and else standard "
	  "output)" },
	{ "text", 0, NULL, "Print what it reached, was denied and changed, and write no page" },
	{ NULL },
};

const struct command command_report = {
	.name = "report",
	.arguments = "NAME",
	.summary = "Write what a sandbox did as one HTML page, with a timeline, plots and the diff",
	.details =
		"The page is made from the audit log, so the sandbox may have gone; only the diff "
		"needs it to be there still. A name that was used more than once means the "
		"latest, and an id any.",
	.examples = "  sandboxctl report fix\n"
		    "  sandboxctl report fix -o review.html\n"
		    "  sandboxctl report --text dev\n",
	.progress = "Reading the record",
	.options = { report_options },
	.least_args = 1,
	.most_args = 1,
	.run = report,
};
