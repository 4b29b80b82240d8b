#include "cli/habits.h"

#define SHARING "to share a host folder: --mount SRC:DST[:rw]; for a disk: --volume NAME:DST"
#define NETWORK "it has no network but what you grant: --allow HOST, --publish PORT"

static const char *const other_names[][2] = {
	{ "ps", "ls" },
	{ "list", "ls" },
	{ "status", "ls" },
	{ "remove", "rm" },
	{ "delete", "rm" },
	{ "copy", "cp" },
	{ "top", "stats" },
	{ "shell", "exec" },
	{ "info", "doctor" },
	{ "snapshot", "checkpoint" },
	{ "restore", "rollback" },
	{ "clone", "fork" },
	{ "images", "image ls" },
	{ "rmi", "image rm" },
	{ "load", "image import" },
	{ "save", "image export" },
	{ "volumes", "volume ls" },
	{ "image list", "image ls" },
	{ "volume list", "volume ls" },
};

static const struct {
	const char *commands[2];
	const char *error; /* how its message starts, after any name of the command */
	const char *hint;
} mistakes[] = {
	{ { "run", "create" }, "unknown option -v", SHARING },
	{ { "run", "create" }, "unknown option --network", NETWORK },
	{ { "run", "create" },
	  "unknown option --env-file",
	  "give each variable with -e, or keep a key outside with --secret NAME@HOST" },
	{ { "create" }, "unknown option -d", "create returns at once in any case" },
	{ { "grant", "revoke" },
	  "does not expect",
	  "say what it is, with --allow, --mount, --secret or --publish" },
	{ { "kill" },
	  "needs NAME ID",
	  "that is for a command from exec -d; to kill a sandbox: sandboxctl stop -t 0s NAME" },
	{ { "wait" },
	  "needs NAME ID",
	  "that is for a command from exec -d; to wait for the main one: "
	  "sandboxctl attach --no-stdin NAME" },
};

const char *habits_command(const char *typed)
{
	for (size_t i = 0; i < ARRAY_LEN(other_names); i++)
		if (streq(other_names[i][0], typed))
			return other_names[i][1];
	return NULL;
}

int habits_hint(const struct command *command, struct error *err)
{
	autofree char *subject = xasprintf("%s ", command->name);
	const char *message = after_prefix(err->message, subject) ?: err->message;

	for (size_t i = 0; i < ARRAY_LEN(mistakes); i++)
		if ((streq(mistakes[i].commands[0], command->name) ||
		     streq(mistakes[i].commands[1] ?: "", command->name)) &&
		    after_prefix(message, mistakes[i].error))
			return error_hint(err, "%s", mistakes[i].hint);
	return *err->hint ? -err->code
			  : error_hint(err, "see: sandboxctl %s --help", command->name);
}
