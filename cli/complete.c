#include "cli/complete.h"

#include <ctype.h>

#include "cli/help.h"
#include "common/home.h"
#include "common/strv.h"
#include "common/text.h"

/* What the shell should add by itself. */
static const char *paths = "words";

struct cursor {
	const struct command *command;
	const char *lead; /* "--option=", if the value is in the same word */
	const char *typed;
	char **args; /* those before it */
};

static void offer(const struct cursor *cursor, const char *word, const char *description)
{
	autofree char *safe = text_escape(description);

	/* A name that a shell would not take as it stands is not worth the risk of quoting. */
	for (const char *c = word; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("_.-/:@", *c))
			return;
	if (after_prefix(word, cursor->typed))
		printf("%s%s\t%s\n", cursor->lead, word, safe);
}

/* A Tab may start the daemon, but not be what makes its home. */
static json_object *fetch(const char *path)
{
	CLEANUP(home_free) struct home home = { 0 };
	json_object *reply = NULL;
	struct error err;

	if (home_find(&home, &err) == 0 && access(home.state, F_OK) == 0)
		client_call("GET", path, NULL, &reply, &err);
	return reply;
}

static void offer_names(const struct cursor *cursor, const char *collection, const char *suffix)
{
	autofree char *path = xasprintf("/v1/%s", collection);
	autojson json_object *reply = fetch(path);

	JSON_FOREACH(item, json_get(reply, collection)) {
		const char *name = json_get_string(item.value, "name", "");
		autofree char *word = xasprintf("%s%s", name, suffix);

		if (!strv_contains(cursor->args, name) || *suffix)
			offer(cursor, word, json_get_string(item.value, "status", ""));
	}
}

static void offer_tags(const struct cursor *cursor, const char *sandbox, const char *prefix)
{
	autofree char *path = command_path("sandboxes", sandbox, "/checkpoints");
	autojson json_object *reply = fetch(path);

	JSON_FOREACH(item, json_get(reply, "checkpoints")) {
		autofree char *word =
			xasprintf("%s%s", prefix, json_get_string(item.value, "tag", ""));

		offer(cursor, word, "");
	}
}

static void offer_sandboxes(const struct cursor *cursor, const char *form)
{
	size_t length = strcspn(cursor->typed, "@");
	autofree char *name = xstrndup(cursor->typed, length);
	autofree char *prefix = xasprintf("%s@", name);

	if (strstr(form, "@TAG") && cursor->typed[length])
		offer_tags(cursor, name, prefix);
	else
		offer_names(cursor, "sandboxes", "");
}

/* `form` is one alternative of an argument or a value. Only an argument's NAME exists already. */
static void offer_form(const struct cursor *cursor, const char *form, bool is_argument)
{
	const char *command = cursor->command->name;

	if (islower((unsigned char)*form)) {
		offer(cursor, form, "");
	} else if (after_prefix(form, "FILE") || after_prefix(form, "SRC") || streq(form, "PATH") ||
		   streq(form, "SPEC")) {
		paths = "files";
	} else if (streq(form, "DIR")) {
		paths = streq(paths, "files") ? paths : "folders";
	} else if (streq(form, "SOURCE") || streq(form, "DESTINATION")) {
		offer_names(cursor, "sandboxes", ":");
		paths = "files";
	} else if (streq(form, "NAME:DST")) {
		offer_names(cursor, "volumes", ":");
	} else if (streq(form, "TAG") && cursor->args) {
		offer_tags(cursor, cursor->args[0], "");
	} else if (streq(form, "IMAGE") ||
		   (is_argument && after_prefix(form, "NAME") && after_prefix(command, "image "))) {
		offer_names(cursor, "images", "");
	} else if (is_argument && after_prefix(form, "NAME")) {
		if (after_prefix(command, "volume "))
			offer_names(cursor, "volumes", "");
		else
			offer_sandboxes(cursor, form);
	}
}

static void offer_forms(const struct cursor *cursor, const char *forms, bool is_argument)
{
	autofree char *copy = xstrdup(forms);

	for (char *rest = copy, *form; (form = strsep(&rest, "|"));)
		offer_form(cursor, form, is_argument);
}

static void offer_argument(const struct cursor *cursor)
{
	const char *usage = cursor->command->arguments;
	size_t position = strv_length(cursor->args);

	if (position >= cursor->command->most_args)
		return;
	for (; position > 0 && strchr(usage, ' '); position--)
		usage = strchr(usage, ' ') + 1;
	usage += *usage == '[';

	autofree char *forms = xstrndup(usage, strcspn(usage, " ]"));
	char *dots = strstr(forms, "...");
	if (dots)
		*dots = '\0';
	offer_forms(cursor, forms, true);
}

static void offer_options(const struct cursor *cursor)
{
	const struct option_spec *spec;

	for (size_t i = 0; (spec = help_option(cursor->command, i)); i++) {
		autofree char *word = xasprintf("--%s", spec->name);

		offer(cursor, word, spec->help);
	}
	offer(cursor, "--help", "Show the options, and examples");
}

/* The option that this word names, if its value is the next word. */
static const struct option_spec *awaits_value(const struct command *command, const char *word)
{
	const struct option_spec *spec;

	for (const char *letter = word + 1; *letter; letter++) {
		for (size_t i = 0; (spec = help_option(command, i)); i++) {
			if (word[1] == '-' && streq(spec->name, word + 2))
				return spec->value ? spec : NULL;
			if (word[1] != '-' && spec->letter == *letter && spec->value)
				return letter[1] ? NULL : spec;
		}
	}
	return NULL;
}

static void complete_after(const struct command *command, char *const *words)
{
	autostrv char **args = NULL;
	const struct option_spec *awaited = NULL;
	bool only_args = false;

	for (; words[1]; words++) {
		if (awaited) {
			awaited = NULL;
		} else if (only_args || **words != '-' || streq(*words, "-")) {
			strv_add(&args, *words);
			only_args |= command->options_end == OPTIONS_BEFORE_ARGS;
		} else {
			only_args = streq(*words, "--");
			awaited = awaits_value(command, *words);
		}
	}

	struct cursor cursor = { command, "", *words, args };
	size_t length = strcspn(*words, "=");
	autofree char *option = xstrndup(*words, length);
	autofree char *lead = xasprintf("%s=", option);
	bool is_option = !awaited && !only_args && **words == '-';

	if (is_option && (*words)[length] && (awaited = awaits_value(command, option)))
		cursor = (struct cursor){ command, lead, *words + length + 1, args };
	if (awaited)
		offer_forms(&cursor, awaited->value, false);
	else if (is_option || (!*command->arguments && !**words))
		offer_options(&cursor);
	else
		offer_argument(&cursor);
}

/* The next word of each command that starts with `group`, once. */
static void offer_commands(const char *group, const char *typed)
{
	autostrv char **offered = NULL;
	const char *heading = "";

	for (const struct command_entry *entry = commands; entry->command; entry++) {
		const char *rest = after_prefix(entry->command->name, group) ?: "";
		autofree char *word = xstrndup(rest, strcspn(rest, " "));

		if (entry->heading)
			heading = entry->heading;
		if (!*word || strv_contains(offered, word))
			continue;
		strv_add(&offered, word);
		offer(&(struct cursor){ .lead = "", .typed = typed }, word,
		      strchr(rest, ' ') ? heading : entry->command->summary);
	}
}

int complete(char *const *words)
{
	const struct command *command;
	struct error err;
	size_t used;

	if (!words[0])
		return EXIT_FAILURE;
	words += words[1] && streq(words[0], "help");

	size_t count = strv_length(words);
	autofree char *group = xasprintf("%s ", words[0]);
	if (count == 1)
		offer_commands("", words[0]);
	if (count == 2)
		offer_commands(group, words[1]);
	if (count > 1 && (command = help_find_command(words, &used, &err)) && used < count)
		complete_after(command, words + used);
	printf(":%s\n", paths);
	return EXIT_SUCCESS;
}
