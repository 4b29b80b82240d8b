/* sandboxctl: a client of the daemon's API. */
#include <signal.h>

#include "cli/command.h"
#include "cli/complete.h"
#include "cli/habits.h"
#include "cli/help.h"
#include "cli/progress.h"
#include "common/session.h"
#include "common/spawn.h"

const struct command_entry commands[] = {
	/* clang-format off */
	{ "Sandboxes", &command_run },
	{ NULL, &command_create },
	{ NULL, &command_exec },
	{ NULL, &command_attach },
	{ NULL, &command_cp },
	{ NULL, &command_ls },
	{ NULL, &command_inspect },
	{ NULL, &command_logs },
	{ NULL, &command_stop },
	{ NULL, &command_start },
	{ NULL, &command_rm },
	{ NULL, &command_events },
	{ NULL, &command_mcp },
	{ "Commands in the background", &command_execs },
	{ NULL, &command_wait },
	{ NULL, &command_kill },
	{ "Checkpoints", &command_checkpoint },
	{ NULL, &command_rollback },
	{ NULL, &command_fork },
	{ NULL, &command_checkpoint_ls },
	{ NULL, &command_checkpoint_rm },
	{ NULL, &command_checkpoint_export },
	{ NULL, &command_checkpoint_import },
	{ "Ceilings", &command_stats },
	{ NULL, &command_update },
	{ NULL, &command_renew },
	{ NULL, &command_metrics },
	{ "Workspaces", &command_diff },
	{ NULL, &command_apply },
	{ "What a sandbox may reach", &command_grant },
	{ NULL, &command_revoke },
	{ NULL, &command_policy_check },
	{ NULL, &command_policy_explain },
	{ NULL, &command_policy_suggest },
	{ "Images", &command_image_pull },
	{ NULL, &command_image_import },
	{ NULL, &command_image_build },
	{ NULL, &command_image_export },
	{ NULL, &command_image_ls },
	{ NULL, &command_image_inspect },
	{ NULL, &command_image_verify },
	{ NULL, &command_image_rm },
	{ NULL, &command_image_prune },
	{ "Volumes", &command_volume_ls },
	{ NULL, &command_volume_rm },
	{ "The record", &command_report },
	{ NULL, &command_audit_show },
	{ NULL, &command_audit_follow },
	{ NULL, &command_audit_verify },
	{ NULL, &command_audit_head },
	{ NULL, &command_audit_key },
	{ NULL, &command_audit_export },
	{ "This host", &command_setup },
	{ NULL, &command_doctor },
	{ NULL, &command_tcb },
	{ NULL, &command_selftest },
	{ NULL, &command_shutdown },
	{ "This program", &command_completion },
	{ NULL, &command_manual },
	{ NULL, NULL },
	/* clang-format on */
};

static int run_command(char *const *words, bool help, struct error *err)
{
	CLEANUP(options_free) struct options options = { 0 };
	size_t used;
	const struct command *command = help_find_command(words, &used, err);

	if (!command)
		return -EINVAL;
	if (options_parse(words + used, command->options, command->options_end, &options, err) < 0)
		return habits_hint(command, err);
	if (help || options_has(&options, "help")) {
		help_print(command);
		return EXIT_SUCCESS;
	}
	progress_expect(command->progress);
	if (options.arg_count > command->most_args)
		error_set(err, EINVAL, "%s does not expect \"%s\"", command->name,
			  options.args[command->most_args]);
	else if (options.arg_count < command->least_args)
		error_set(err, EINVAL, "%s needs %s", command->name, command->arguments);
	else
		return command->run(&options, err);
	return habits_hint(command, err);
}

static bool asks_for_help(const char *word)
{
	return word && (streq(word, "help") || streq(word, "--help") || streq(word, "-h"));
}

static int run(char *const *words, struct error *err)
{
	bool help = asks_for_help(words[0]);

	if (words[0] && streq(words[0], COMPLETE_WORD))
		return complete(words + 1);
	words += help;
	if (words[0] && (streq(words[0], "--version") || streq(words[0], "version"))) {
		puts("sandboxctl " SANDBOXD_VERSION);
		return EXIT_SUCCESS;
	}

	autofree char *group = words[0] ? xasprintf("%s ", words[0]) : xstrdup("");
	if (!words[0] || !words[1] || asks_for_help(words[1])) {
		bool asked = help || (words[0] && words[1]);

		/* A command that shares its name with a group has help of its own. */
		if (!(asked && words[0] && help_command_named(words[0])) &&
		    help_list(group, asked ? stdout : stderr) > 0)
			return asked ? EXIT_SUCCESS : EXIT_OURS;
	}
	return run_command(words, help, err);
}

int main(int argc, char **argv)
{
	struct error err;

	spawn_settle_in();
	int status = run(argv + (argc > 0), &err);

	if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
		status = error_sys(&err, "cannot write the output");
	if (status >= 0)
		return status;
	fflush(stdout);
	error_print(&err);
	return session_exit_code(&err);
}
