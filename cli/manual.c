/* Writes the man pages of sandboxctl, from the table of commands. */
#include <ctype.h>

#include "cli/help.h"

static const char overview[] =
	"sandboxctl runs each task in a microVM of its own. A task reaches only what it is "
	"granted, "
	"under ceilings that are set from outside, and leaves a record that it cannot touch.\n"
	"It is a client of sandboxd, which it starts on first use. Each user has their own. To "
	"begin, run sandboxctl doctor and then sandboxctl setup.";

static const char *const exit_codes[][2] = {
	{ "0 to 123", "The task's own status. A command that checks something exits with 1 if "
		      "its answer is no." },
	{ "124", "The sandbox reached its --timeout." },
	{ "125", "sandboxd refused or failed. The reason is on standard error." },
	{ "126, 127", "The task's command cannot be run, or was not found." },
	{ "128 + n", "The task died of signal n." },
	{ NULL },
};

static const char *const variables[][2] = {
	{ "SANDBOXD_HOME", "One folder for all state, settings and the socket." },
	{ "XDG_STATE_HOME, XDG_CONFIG_HOME", "Where those are otherwise, for users but root." },
	{ "NO_COLOR", "If it is set and not empty, nothing is coloured." },
	{ NULL },
};

static const char *const files[][2] = {
	{ "/var/lib/sandboxd, ~/.local/state/sandboxd",
	  "Images, sandboxes, volumes and the audit log." },
	{ "/etc/sandboxd, ~/.config/sandboxd", "Settings, and the node policy." },
	{ NULL },
};

/* What roff would make typographic stays as it is typed, so that it can be pasted. */
static void add_escaped(struct buf *page, const char *text, size_t length)
{
	static const char *const escapes[128] = {
		['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq", ['"'] = "\\(dq",
		['`'] = "\\(ga", ['~'] = "\\(ti", ['^'] = "\\(ha",
	};

	if (*text == '.')
		buf_add_text(page, "\\&");
	for (const char *c = text; c < text + length; c++) {
		if (isascii(*c) && escapes[(int)*c])
			buf_add_text(page, escapes[(int)*c]);
		else
			buf_add(page, c, 1);
	}
}

static void add_styled(struct buf *page, char font, const char *text)
{
	buf_printf(page, "\\f%c", font);
	add_escaped(page, text, strlen(text));
	buf_add_text(page, "\\fR");
}

/* Each line of the text is a paragraph, or with `literal` a line of an example. */
static void add_lines(struct buf *page, const char *text, bool literal)
{
	while (*text) {
		text += strspn(text, " ");

		size_t length = strcspn(text, "\n");
		add_escaped(page, text, length);
		text += length + (text[length] == '\n');
		buf_add_text(page, *text && !literal ? "\n.PP\n" : "\n");
	}
}

static void add_terms(struct buf *page, const char *heading, const char *const (*terms)[2])
{
	buf_printf(page, ".SH %s\n", heading);
	for (; (*terms)[0]; terms++) {
		buf_add_text(page, ".TP\n");
		add_styled(page, 'B', (*terms)[0]);
		buf_add_text(page, "\n");
		add_lines(page, (*terms)[1], false);
	}
}

static char *page_name(const struct command *command)
{
	char *name = xasprintf("sandboxctl-%s", command->name);

	for (char *space = name; (space = strchr(space, ' '));)
		*space = '-';
	return name;
}

static void add_title(struct buf *page, const char *name, const char *summary)
{
	autofree char *title = xstrdup(name);
	autofree char *line = xasprintf("%s - %c%s", name, tolower(*summary), summary + 1);

	for (char *c = title; *c; c++)
		*c = (char)toupper(*c);
	/* A date would make two builds differ. */
	buf_printf(page, ".TH %s 1 \"\" \"sandboxd " SANDBOXD_VERSION "\" \"sandboxd manual\"\n",
		   title);
	buf_add_text(page, ".nh\n.ad l\n.SH NAME\n");
	add_lines(page, line, false);
}

static void add_option(struct buf *page, const struct option_spec *spec)
{
	autofree char *form = xasprintf("--%s", spec->name);

	buf_add_text(page, ".TP\n");
	if (spec->letter)
		buf_printf(page, "\\fB\\-%c\\fR, ", spec->letter);
	add_styled(page, 'B', form);
	if (spec->value) {
		buf_add_text(page, " ");
		add_styled(page, 'I', spec->value);
	}
	buf_add_text(page, "\n");
	add_lines(page, spec->help, false);
}

static void add_command(struct buf *page, const char *name, const struct command *command)
{
	autofree char *about = xasprintf("%s.\n%s", command->summary, command->details ?: "");
	const struct option_spec *spec;

	add_title(page, name, command->summary);
	buf_printf(page, ".SH SYNOPSIS\n\\fBsandboxctl %s\\fR%s", command->name,
		   help_option(command, 0) ? " [\\fIOPTIONS\\fR]" : "");
	if (*command->arguments) {
		buf_add_text(page, " ");
		add_styled(page, 'I', command->arguments);
	}
	buf_add_text(page, "\n.SH DESCRIPTION\n");
	add_lines(page, about, false);
	if (help_option(command, 0))
		buf_add_text(page, ".SH OPTIONS\n");
	for (size_t i = 0; (spec = help_option(command, i)); i++)
		add_option(page, spec);
	buf_add_text(page, ".SH EXAMPLES\n.EX\n");
	add_lines(page, command->examples ?: "", true);
	buf_add_text(page, ".EE\n.SH SEE ALSO\n.BR sandboxctl (1)\n");
}

static void add_index(struct buf *page)
{
	add_title(page, "sandboxctl", "Run tasks in microVMs");
	buf_add_text(page, ".SH SYNOPSIS\n\\fBsandboxctl\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n"
			   ".SH DESCRIPTION\n");
	add_lines(page, overview, false);
	buf_add_text(page, ".SH COMMANDS\n");
	for (const struct command_entry *entry = commands; entry->command; entry++) {
		autofree char *name = page_name(entry->command);

		if (entry->heading)
			buf_printf(page, ".SS %s\n", entry->heading);
		buf_add_text(page, ".TP\n");
		add_styled(page, 'B', name);
		buf_add_text(page, "(1)\n");
		add_lines(page, entry->command->summary, false);
	}
	add_terms(page, "EXIT STATUS", exit_codes);
	add_terms(page, "ENVIRONMENT", variables);
	add_terms(page, "FILES", files);
	buf_add_text(page, ".SH SEE ALSO\n.BR sandbox\\-runtime (8),\n.BR sandboxd (8)\n");
}

static int save(int folder, const char *name, const struct buf *page, struct error *err)
{
	autofree char *file = xasprintf("%s.1", name);
	autoclose int fd = openat(folder, file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

	if (fd < 0 || file_write_all(fd, page->data, page->length) < 0)
		return error_sys(err, "cannot write %s", file);
	return 0;
}

static int manual(const struct options *options, struct error *err)
{
	autoclose int folder = file_make_folder(AT_FDCWD, options->args[0], 0777, err);
	autobuf struct buf index = { 0 };

	if (folder < 0)
		return folder;
	for (const struct command_entry *entry = commands; entry->command; entry++) {
		autofree char *name = page_name(entry->command);
		autobuf struct buf page = { 0 };

		add_command(&page, name, entry->command);
		if (save(folder, name, &page, err) < 0)
			return -err->code;
	}
	add_index(&index);
	return save(folder, "sandboxctl", &index, err);
}

const struct command command_manual = {
	.name = "manual",
	.arguments = "DIR",
	.summary = "Write the man pages into a folder",
	.details = "An installation has them already: man sandboxctl-run.",
	.examples = "  sandboxctl manual ~/.local/share/man/man1\n",
	.least_args = 1,
	.most_args = 1,
	.run = manual,
};
