#include "common/options.h"

#include "common/strv.h"
#include "common/text.h"

static const struct option_spec help = { "help", 'h', NULL, "Show this help" };

/* By long name, or by letter if `name` is NULL. */
static const struct option_spec *find(const struct option_spec *const *groups, const char *name,
				      char letter, struct error *err)
{
	const char *nearest = NULL;
	size_t distance = 3;

	for (size_t i = 0; i < OPTION_MAX_GROUPS && groups[i]; i++) {
		for (const struct option_spec *spec = groups[i]; spec->name; spec++) {
			if (name ? streq(spec->name, name) : spec->letter == letter)
				return spec;
			if (name && text_distance(spec->name, name) < distance) {
				distance = text_distance(spec->name, name);
				nearest = spec->name;
			}
		}
	}
	if (name ? streq(name, help.name) : letter == help.letter)
		return &help;

	if (name)
		error_set(err, EINVAL, "unknown option --%s", name);
	else
		error_set(err, EINVAL, "unknown option -%c", letter);
	if (nearest)
		error_hint(err, "did you mean --%s?", nearest);
	return NULL;
}

/* `attached` is a value that was in the same word. Moves `*word` on if the value is the next one.
 */
static int use(const struct option_spec *spec, const char *attached, char *const **word,
	       struct options *options, struct error *err)
{
	const char *value = attached;

	if (!spec->value && attached && !streq(attached, "true") && !streq(attached, "false"))
		return error_set(err, EINVAL, "--%s takes no value", spec->name);
	if (!spec->value)
		value = attached && streq(attached, "false") ? NULL : "";
	else if (!attached && !(value = *++*word))
		return error_set(err, EINVAL, "--%s needs a value: %s", spec->name, spec->value);
	if (value) {
		options->uses =
			xreallocarray(options->uses, options->use_count + 1, sizeof *options->uses);
		options->uses[options->use_count++] = (struct option_use){ spec->name, value };
	}
	return 0;
}

static int parse_long(char *const **word, const struct option_spec *const *groups,
		      struct options *options, struct error *err)
{
	const char *text = **word + strlen("--"), *equals = strchr(text, '=');
	autofree char *name = xstrndup(text, strcspn(text, "="));
	const struct option_spec *spec = find(groups, name, 0, err);

	return spec ? use(spec, equals ? equals + 1 : NULL, word, options, err) : -EINVAL;
}

static int parse_letters(char *const **word, const struct option_spec *const *groups,
			 struct options *options, struct error *err)
{
	for (const char *letter = **word + 1; *letter; letter++) {
		const struct option_spec *spec = find(groups, NULL, *letter, err);

		if (!spec)
			return -EINVAL;
		if (spec->value)
			return use(spec, letter[1] ? letter + 1 + (letter[1] == '=') : NULL, word,
				   options, err);
		use(spec, NULL, word, options, err);
	}
	return 0;
}

int options_parse(char *const *words, const struct option_spec *const *groups, enum options_end end,
		  struct options *options, struct error *err)
{
	bool only_args = false;

	*options = (struct options){ .args = xcalloc(strv_length(words) + 1, sizeof(char *)) };
	for (char *const *word = words; *word; word++) {
		if (only_args || **word != '-' || streq(*word, "-")) {
			options->args[options->arg_count++] = *word;
			only_args |= end == OPTIONS_BEFORE_ARGS;
		} else if (streq(*word, "--")) {
			only_args = true;
		} else if (((*word)[1] == '-' ? parse_long : parse_letters)(&word, groups, options,
									    err) < 0) {
			return -EINVAL;
		}
	}
	return 0;
}

void options_free(struct options *options)
{
	free(take(options->uses));
	free(take(options->args));
}

const char *options_get(const struct options *options, const char *name)
{
	for (size_t i = options->use_count; i-- > 0;)
		if (streq(options->uses[i].name, name))
			return options->uses[i].value;
	return NULL;
}

bool options_has(const struct options *options, const char *name)
{
	return options_get(options, name) != NULL;
}

void options_print_help(const struct option_spec *const *groups, FILE *out)
{
	for (size_t i = 0; i < OPTION_MAX_GROUPS && groups[i]; i++) {
		for (const struct option_spec *spec = groups[i]; spec->name; spec++) {
			autofree char *form = xasprintf("--%s %s", spec->name, spec->value ?: "");

			if (spec->help && spec->letter)
				fprintf(out, "  -%c, %-25s %s\n", spec->letter, form, spec->help);
			else if (spec->help)
				fprintf(out, "      %-25s %s\n", form, spec->help);
		}
	}
}
