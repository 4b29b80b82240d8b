/* selftest. It is a program of its own, which never speaks to this user's daemon. */
#include "cli/command.h"
#include "common/home.h"
#include "common/strv.h"

static int run(const struct options *options, struct error *err)
{
	autofree char *program = home_installed("lib/sandboxd/sandbox-selftest");
	autostrv char **words = NULL;

	strv_add(&words, program);
	for (size_t i = 0; i < options->use_count; i++)
		strv_addf(&words, "--%s", options->uses[i].name);
	strv_add(&words, "--");
	strv_extend(&words, options->args);
	execv(program, words);
	error_set(err, EIO, "cannot run %s: %s", program, strerror(errno));
	return error_hint(err, "build or install sandboxd again");
}

static const struct option_spec selftest_options[] = {
	{ "verbose", 'v', NULL, "Show what each check tried and saw, and its control" },
	{ "list", 0, NULL, "Name the checks, and run none" },
	{ NULL },
};

const struct command command_selftest = {
	.name = "selftest",
	.arguments = "[GROUP[/CHECK]...]",
	.summary = "Test sandboxd's guards on this host, against canaries of its own",
	.details = "It starts a private node in a temporary folder, and gives guests root and "
		   "their own "
		   "devices there. It touches nothing of yours, and leaves nothing behind.\n"
		   "The groups are kernel, authority, base, images, ceilings, ephemeral and "
		   "configuration, or 1 to 7, and escapes. With none, it runs them all.\n"
		   "It exits with 1 if anything was exposed, or if a check could not show that it "
		   "can fail.",
	.examples = "  sandboxctl selftest\n"
		    "  sandboxctl selftest --verbose escapes\n"
		    "  sandboxctl selftest --json authority/revoked-mount\n",
	.options = { selftest_options, json_option },
	.most_args = MANY,
	.run = run,
};
