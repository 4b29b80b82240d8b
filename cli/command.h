/* The commands of sandboxctl. Each is defined beside its code, and listed in main.c. */
#pragma once

#include "common/client.h"
#include "common/options.h"

struct command {
	const char *name; /* one word or two */
	const char *arguments;
	const char *summary;
	const char *details;  /* optional: paragraphs, with a newline between them */
	const char *examples; /* lines, each with its newline */
	const char *progress; /* optional: shown at a terminal while the daemon is slow to answer */
	const struct option_spec *options[OPTION_MAX_GROUPS];
	enum options_end options_end;
	size_t least_args, most_args;
	/* Returns the exit code, or a negative errno with an error to print. */
	int (*run)(const struct options *options, struct error *err);
};

#define MANY SIZE_MAX

/* The one table, from which help, man pages and completions are made. It ends with no command. */
extern const struct command_entry {
	const char *heading; /* starts a section of the help */
	const struct command *command;
} commands[];

extern const struct command command_run, command_create, command_exec;
extern const struct command command_completion, command_manual, command_report, command_attach;
extern const struct command command_execs, command_wait, command_kill, command_events, command_mcp;
extern const struct command command_ls, command_inspect, command_logs, command_rm;
extern const struct command command_image_import, command_image_ls, command_image_inspect,
	command_image_rm;
extern const struct command command_image_pull, command_image_build, command_image_export,
	command_image_verify, command_image_prune;
extern const struct command command_stop, command_start, command_cp, command_diff, command_apply;
extern const struct command command_grant, command_revoke, command_volume_ls, command_volume_rm;
extern const struct command command_policy_check, command_policy_explain, command_policy_suggest;
extern const struct command command_audit_show, command_audit_follow, command_audit_verify,
	command_audit_head, command_audit_key, command_audit_export;
extern const struct command command_checkpoint, command_rollback, command_fork,
	command_checkpoint_ls, command_checkpoint_rm, command_checkpoint_export,
	command_checkpoint_import;
extern const struct command command_stats, command_update, command_renew, command_metrics;
extern const struct command command_setup, command_doctor, command_tcb, command_selftest,
	command_shutdown;

extern const struct option_spec json_option[], list_options[];

/* "/v1/COLLECTION/NAME" and then the suffix. */
NEVER_NULL char *command_path(const char *collection, const char *name, const char *suffix);
/* Shows a session's "notice" or "progress". */
void command_show_message(json_object *message);
/* A call that may be slow: shows its progress, and is cancelled if we are interrupted. */
int command_call_slowly(const char *method, const char *path, json_object *body,
			json_object **result, struct error *err);
/* Prints the JSON that a GET gives, or only that member of it if `member` is set. */
int command_print(const char *path, const char *member, struct error *err);
struct table;
/* Prints a collection, which may have a query after it, as a table or as `list_options` ask. */
int command_list(const struct options *options, const char *collection, const char *const *headings,
		 void (*add_row)(struct table *table, json_object *item), struct error *err);
/* Acts on each argument, going on after a failure. */
int command_for_each(const struct options *options,
		     int (*act)(const struct options *options, const char *name,
				struct error *err));
int command_remove(const char *collection, const char *name, const char *query, struct error *err);
/* Of a sandbox that has been started again: says which secrets it needs to be given again. */
int command_note_lost_secrets(json_object *sandbox, struct error *err);
