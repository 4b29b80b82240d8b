/* The changes to a workspace, as a patch with a fold for each file. */
#include "cli/changes.h"
#include "cli/report/html.h"
#include "cli/report/parts.h"

#define MOST_BYTES (2 * MIB)
#define MOST_LINES 20000
#define FILE_START "diff --git "

static const char *class_of(const char *line, bool in_hunk)
{
	if (!in_hunk || *line == '\\')
		return "meta";
	return *line == '@' ? "hunk" : *line == '+' ? "add" : *line == '-' ? "cut" : "same";
}

static void add_line(struct buf *page, char *line, bool in_hunk)
{
	html_printf(page, "<span class=\"%s\">", class_of(line, in_hunk));
	for (const char *piece; (piece = strsep(&line, "\t"));)
		html_printf(page, line ? "%s\t" : "%s", piece);
	html_printf(page, "\n</span>");
}

/* Both names are the same, so the second half of the line is the second. */
static void add_heading(struct buf *page, const char *names)
{
	const char *name = names + strlen(names) / 2 + (*names != '\0');
	bool quoted = *name == '"';

	html_printf(page, "<details class=\"card file\" open><summary>%s%s</summary><pre>",
		    quoted ? "\"" : "", after_prefix(name + quoted, "b/") ?: name + quoted);
}

/* Returns whether all of it had room. */
static bool add_files(struct buf *page, char *patch)
{
	bool in_file = false, in_hunk = false, in_notes = false;
	size_t count = 0;

	for (char *line; count++ < MOST_LINES && (line = strsep(&patch, "\n")) && patch;) {
		const char *names = after_prefix(line, FILE_START);
		const bool notes = !names && (!in_file || (*line == '#' && !in_notes));

		if ((names || notes) && in_file)
			html_printf(page, "</pre></details>\n");
		if (names)
			add_heading(page, names);
		else if (notes)
			html_printf(
				page,
				"<details class=\"card file\" open><summary>Notes</summary><pre>");
		in_file = true;
		in_notes = !names && (in_notes || notes);
		in_hunk = !names && !notes && (in_hunk || *line == '@');
		if (!names &&
		    (in_hunk || !(after_prefix(line, "--- ") || after_prefix(line, "+++ "))))
			add_line(page, line, in_hunk);
	}
	if (in_file)
		html_printf(page, "</pre></details>\n");
	return !patch || !*patch;
}

void patch_add(struct buf *page, const struct account *account)
{
	autobuf struct buf patch = { 0 };
	long long added = 0, removed = 0;
	struct error err;

	if (!account->changes && !account->no_changes)
		return;
	html_printf(page, "<section id=\"diff\"><h2>Workspace");
	JSON_FOREACH(change, json_get(account->changes, "changes")) {
		added = account_sum(added, json_get_int(change.value, "added", 0));
		removed = account_sum(removed, json_get_int(change.value, "removed", 0));
	}
	if (account->changes)
		html_printf(page, " <small>+%lld &minus;%lld, not yet applied</small>", added,
			    removed);
	html_printf(page, "</h2>\n");

	if (account->no_changes)
		html_printf(page, "<p class=\"none\">%s</p>", account->no_changes);
	else if (changes_fetch(account->id, "patch", MOST_BYTES, &patch, &err) < 0)
		html_printf(page, "<p class=\"none\">%s</p>", err.message);
	else if (patch.length == 0)
		html_printf(page, "<p class=\"none\">No changes wait to be applied.</p>");
	else if (!add_files(page, buf_text(&patch)) || patch.length == MOST_BYTES)
		html_printf(
			page,
			"<p class=\"warning\">The rest is too long for this page. For all of it: "
			"<code>sandboxctl diff %s</code></p>",
			account->name);
	html_printf(page, "</section>\n");
}
