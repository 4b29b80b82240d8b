/* sandbox-selftest: what `sandboxctl selftest` becomes. */
#include <stdio.h>

#include "common/loop.h"
#include "common/options.h"
#include "common/session.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "common/text.h"
#include "selftest/keeper.h"
#include "selftest/report.h"

static const struct group *const groups[] = {
	&group_kernel,    &group_authority,     &group_base,    &group_images, &group_ceilings,
	&group_ephemeral, &group_configuration, &group_escapes, NULL,
};

#define EACH_GROUP(group) for (const struct group *const *(group) = groups; *(group); (group)++)
#define EACH_CHECK(check, group) \
	for (const struct check *(check) = (group)->checks; (check)->name; (check)++)

static struct options options;

/* A word is a group's name or number, or GROUP/CHECK. */
static bool names(const char *word, const struct group *group, const struct check *check)
{
	const char *rest = after_prefix(word, group->name);

	if (group->property && word[0] == '0' + group->property && !word[1])
		return true;
	return rest && (!*rest || (*rest == '/' && streq(rest + 1, check->name)));
}

static bool is_selected(const struct group *group, const struct check *check)
{
	STRV_FOREACH(word, options.args)
		if (names(*word, group, check))
			return true;
	return options.arg_count == 0;
}

static int check_word(const char *word, struct error *err)
{
	autofree char *nearest = NULL;
	size_t distance = 4;

	EACH_GROUP(group)
		EACH_CHECK(check, *group) {
			autofree char *whole = xasprintf("%s/%s", (*group)->name, check->name);
			const char *name = strchr(word, '/') || streq(word, check->name)
						   ? whole
						   : (*group)->name;
			size_t edits = streq(word, check->name) ? 0 : text_distance(word, name);

			if (names(word, *group, check))
				return 0;
			if (edits < distance) {
				distance = edits;
				free(nearest);
				nearest = xstrdup(name);
			}
		}
	error_set(err, EINVAL, "there is no group or check named \"%s\"", word);
	return nearest ? error_hint(err, "did you mean: sandboxctl selftest %s", nearest)
		       : error_hint(err, "see: sandboxctl selftest --list");
}

static void list(void)
{
	autojson json_object *all = json_object_new_array();

	EACH_GROUP(group)
		EACH_CHECK(check, *group) {
			autofree char *name = xasprintf("%s/%s", (*group)->name, check->name);

			if (!is_selected(*group, check))
				continue;
			json_object *entry = json_object_new_object();
			json_set_string(entry, "name", name);
			json_set_string(entry, "title", check->title);
			json_set_bool(entry, "needs_root", check->needs_root != NULL);
			json_object_array_add(all, entry);
			if (!options_has(&options, "json"))
				printf("%-30s %s\n", name, check->title);
		}
	if (options_has(&options, "json"))
		puts(json_pretty(all));
}

static void run_check(const struct check *check)
{
	const uint64_t began = loop_now();

	report_progress(check->title);
	if (check->needs_root && geteuid() != 0) {
		skipped("%s", check->needs_root);
	} else {
		check->run();
		box_remove_all();
		stage_keep_spare(false);
		expect_untouched("by the end");
	}

	CLEANUP(finding_free) struct finding finding = finding_take();
	/* What went wrong here must not decide the next check. */
	if (finding.result > RESULT_SKIPPED) {
		box_discard_lasting();
		canary_restore();
		finding_discard(NULL);
	}
	report_progress(NULL);
	report_check(check, &finding, loop_now() - began);
}

static void run_group(const struct group *group)
{
	const char *heading = NULL;
	bool begun = false;

	/* Nobody is reading any more, if the output has an error. */
	EACH_CHECK(check, group) {
		if (check->heading)
			heading = check->heading;
		if (!is_selected(group, check) || ferror(stdout))
			continue;
		if (!begun)
			report_group(group);
		if (heading)
			report_heading(take(heading));
		begun = true;
		run_check(check);
	}
}

static int work(const char *folder)
{
	size_t selected = 0, all = 0;
	struct error err;

	EACH_GROUP(group)
		EACH_CHECK(check, *group) {
			selected += is_selected(*group, check);
			all++;
		}
	report_begin((struct report_style){ options_has(&options, "json"),
					    options_has(&options, "verbose") },
		     selected, all);
	report_progress("Setting up a private node");
	const int built = stage_build(folder, &err);
	report_progress(NULL);
	if (built < 0) {
		error_wrap(&err, "cannot set the self-test up");
		if (!*err.hint)
			error_hint(&err, "check this host: sandboxctl doctor");
		error_print(&err);
		return EXIT_OURS;
	}
	EACH_GROUP(group)
		run_group(*group);

	const int status = report_end();
	return fflush(stdout) != 0 || ferror(stdout) ? EXIT_OURS : status;
}

static int run(char *const *words, struct error *err)
{
	static const struct option_spec flags[] = {
		{ "json" }, { "verbose" }, { "list" }, { NULL }
	};

	if (options_parse(words, (const struct option_spec *[]){ flags, NULL }, OPTIONS_BEFORE_ARGS,
			  &options, err) < 0)
		return -err->code;
	STRV_FOREACH(word, options.args)
		if (check_word(*word, err) < 0)
			return -err->code;
	if (!options_has(&options, "list"))
		return stage_choose_vmm(err) ?: keeper_run(work, err);
	list();
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static char name[] = "sandboxctl";
	struct error err;

	program_invocation_short_name = name;
	spawn_settle_in();
	closefrom(STDERR_FILENO + 1);

	const int status = run(argv + (argc > 0), &err);
	if (status > 128)
		report_progress(NULL);
	if (status < 0)
		error_print(&err);
	return status < 0 ? EXIT_OURS : status;
}
