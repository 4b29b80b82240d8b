#include "cli/help.h"

#include <sys/ioctl.h>

#include "cli/colour.h"
#include "cli/habits.h"
#include "common/strv.h"
#include "common/text.h"

#define USUAL_WIDTH 100
#define LEAST_WIDTH 60

static size_t width_of(FILE *out)
{
	struct winsize size;

	if (ioctl(fileno(out), TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
		return USUAL_WIDTH;
	return MIN(MAX(size.ws_col, LEAST_WIDTH), USUAL_WIDTH);
}

/* The line is filled up to `indent` already. A newline in the text starts a paragraph. */
static void print_wrapped(FILE *out, size_t indent, const char *text)
{
	const size_t width = width_of(out);

	for (size_t column = indent; *text;) {
		size_t length = strcspn(text, " \n");

		if (column > indent && column + 1 + length >= width) {
			fprintf(out, "\n%*s", (int)indent, "");
			column = indent;
		}
		column += fprintf(out, "%s%.*s", column > indent ? " " : "", (int)length, text);
		text += length;
		if (*text == '\n' && text[1]) {
			fprintf(out, "\n\n%*s", (int)indent, "");
			column = indent;
		}
		text += *text != '\0';
	}
	fputc('\n', out);
}

static void print_heading(FILE *out, const char *heading)
{
	fputc('\n', out);
	colour_print(out, COLOUR_BOLD, heading);
	fputc('\n', out);
}

static void print_commands(const char *prefix, FILE *out)
{
	int width = 0;

	for (const struct command_entry *entry = commands; entry->command; entry++)
		if (after_prefix(entry->command->name, prefix))
			width = MAX(width, (int)strlen(entry->command->name));
	for (const struct command_entry *entry = commands; entry->command; entry++) {
		if (entry->heading && !*prefix)
			print_heading(out, entry->heading);
		if (after_prefix(entry->command->name, prefix))
			print_wrapped(out, fprintf(out, "  %-*s  ", width, entry->command->name),
				      entry->command->summary);
	}
}

size_t help_list(const char *prefix, FILE *out)
{
	size_t count = 0;

	for (const struct command_entry *entry = commands; entry->command; entry++)
		count += after_prefix(entry->command->name, prefix) != NULL;
	if (count == 0 || !out)
		return count;
	fprintf(out, "Usage: sandboxctl %sCOMMAND [OPTIONS]\n%s", prefix, *prefix ? "\n" : "");
	print_commands(prefix, out);
	fprintf(out, "\nFor options and examples: sandboxctl %sCOMMAND --help\n", prefix);
	return count;
}

const struct option_spec *help_option(const struct command *command, size_t index)
{
	for (size_t i = 0; i < OPTION_MAX_GROUPS && command->options[i]; i++)
		for (const struct option_spec *spec = command->options[i]; spec->name; spec++)
			if (spec->help && index-- == 0)
				return spec;
	return NULL;
}

static char *option_form(const struct option_spec *spec)
{
	return xasprintf("  %c%c%c --%s%s%s", spec->letter ? '-' : ' ', spec->letter ?: ' ',
			 spec->letter ? ',' : ' ', spec->name, spec->value ? " " : "",
			 spec->value ?: "");
}

static void print_options(const struct command *command)
{
	const struct option_spec *spec;
	int width = 0;

	for (size_t i = 0; (spec = help_option(command, i)); i++) {
		autofree char *form = option_form(spec);

		width = MAX(width, (int)strlen(form));
	}
	if (width > 0)
		print_heading(stdout, "Options:");
	for (size_t i = 0; (spec = help_option(command, i)); i++) {
		autofree char *form = option_form(spec);

		print_wrapped(stdout, printf("%-*s  ", width, form), spec->help);
	}
}

void help_print(const struct command *command)
{
	autofree char *about = xasprintf("%s.\n%s", command->summary, command->details ?: "");
	autofree char *group = xasprintf("%s ", command->name);

	printf("Usage: sandboxctl %s%s%s%s\n\n", command->name,
	       help_option(command, 0) ? " [OPTIONS]" : "", *command->arguments ? " " : "",
	       command->arguments);
	print_wrapped(stdout, 0, about);
	print_options(command);
	if (help_list(group, NULL) > 0) {
		print_heading(stdout, "Related commands:");
		print_commands(group, stdout);
	}
	print_heading(stdout, "Examples:");
	fputs(command->examples ?: "", stdout);
}

/* `pair` is the first two words, in case the first is a mistyped group. */
static const char *suggest(const char *typed, const char *pair)
{
	const char *nearest = NULL;
	/* Two edits make any short word into any other. */
	size_t distance = strlen(strchr(typed, ' ') ? strchr(typed, ' ') + 1 : typed) > 3 ? 3 : 2;

	if (habits_command(typed))
		return habits_command(typed);
	for (const struct command_entry *entry = commands; entry->command; entry++) {
		const char *name = entry->command->name, *verb = strchr(name, ' ');
		size_t edits = text_distance(name, verb ? pair : typed);

		/* "pull" for "image pull", and "check" for "checkpoint". */
		if (verb && streq(verb + 1, typed))
			edits = 0;
		else if (strlen(typed) > 3 && after_prefix(name, typed))
			edits = MIN(edits, 2);
		if (edits < distance) {
			distance = edits;
			nearest = name;
		}
	}
	return nearest;
}

const struct command *help_command_named(const char *name)
{
	const struct command_entry *entry = commands;

	while (entry->command && !streq(entry->command->name, name))
		entry++;
	return entry->command;
}

const struct command *help_find_command(char *const *words, size_t *used, struct error *err)
{
	autofree char *group = xasprintf("%s ", words[0]);

	*used = words[1] && help_list(group, NULL) ? 2 : 1;
	autofree char *typed = *used == 2 ? xasprintf("%s%s", group, words[1]) : xstrdup(words[0]);
	autofree char *pair = xasprintf("%s%s", group, words[1] ?: "ls");
	if (help_command_named(typed))
		return help_command_named(typed);
	/* A command may share its name with a group. */
	if (help_command_named(words[0])) {
		*used = 1;
		return help_command_named(words[0]);
	}

	const char *nearest = suggest(typed, pair);
	error_set(err, EINVAL, "unknown command \"%s\"", typed);
	if (nearest)
		error_hint(err, "did you mean: sandboxctl %s", nearest);
	else
		error_hint(err, "see: sandboxctl %s--help", *used == 2 ? group : "");
	return NULL;
}
