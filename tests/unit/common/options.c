#include "common/options.h"
#include "common/buf.h"
#include "common/strv.h"
#include "tests/unit/unit.h"

static const struct option_spec specs[] = {
	{ "tty", 't', NULL, "A flag" },
	{ "interactive", 'i', NULL, "Another" },
	{ "env", 'e', "NAME", "A value" },
	{ NULL },
};

/* `expected` is each option as "name=value ", then each argument in brackets; or the error. */
static void check(const char *line, enum options_end end, const char *expected)
{
	CLEANUP(options_free) struct options options = { 0 };
	autofree char *copy = xstrdup(line);
	autostrv char **words = NULL;
	autobuf struct buf got = { 0 };
	struct error err;

	for (char *rest = copy, *word; (word = strsep(&rest, " "));)
		strv_add(&words, word);
	if (options_parse(words, (const struct option_spec *[]){ specs, NULL }, end, &options,
			  &err) < 0) {
		buf_printf(&got, "%s; %s", err.message, err.hint);
	} else {
		for (size_t i = 0; i < options.use_count; i++)
			buf_printf(&got, "%s=%s ", options.uses[i].name, options.uses[i].value);
		STRV_FOREACH(arg, options.args)
			buf_printf(&got, "[%s]", *arg);
	}
	assert_string_equal(buf_text(&got), expected);
}

TEST(every_spelling)
{
	check("--env a --env=b=c -e d -ef -e=g", OPTIONS_ANYWHERE,
	      "env=a env=b=c env=d env=f env=g ");
	check("-ite --tty", OPTIONS_ANYWHERE, "interactive= tty= env=--tty ");
	check("--tty=true --interactive=false --env= -h", OPTIONS_ANYWHERE, "tty= env= help= ");
}

TEST(where_options_end)
{
	check("a -t - -- -i", OPTIONS_ANYWHERE, "tty= [a][-][-i]");
	check("-t a -i -- b", OPTIONS_BEFORE_ARGS, "tty= [a][-i][--][b]");
}

TEST(mistakes)
{
	check("--inter", OPTIONS_ANYWHERE, "unknown option --inter; ");
	check("--interactiv", OPTIONS_ANYWHERE,
	      "unknown option --interactiv; did you mean --interactive?");
	check("-tx", OPTIONS_ANYWHERE, "unknown option -x; ");
	check("-te", OPTIONS_ANYWHERE, "--env needs a value: NAME; ");
	check("--tty=1", OPTIONS_ANYWHERE, "--tty takes no value; ");
}

TEST(the_last_value_wins)
{
	struct option_use uses[] = { { "env", "a" }, { "env", "b" } };
	const struct options options = { uses, ARRAY_LEN(uses) };

	assert_string_equal(options_get(&options, "env"), "b");
	assert_false(options_has(&options, "tty"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_spelling),
		cmocka_unit_test(where_options_end),
		cmocka_unit_test(mistakes),
		cmocka_unit_test(the_last_value_wins),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
