/* The commands that take checkpoints, go back to them, fork them and move them. */
#include "cli/checkpoints.h"

#include "cli/ceilings.h"
#include "cli/command.h"
#include "cli/passphrase.h"
#include "cli/request.h"
#include "cli/show.h"
#include "common/session.h"
#include "common/strv.h"
#include "common/units.h"
#include "policy/ceiling.h"

static int take_one(const char *name, json_object *body, json_object **taken, struct error *err)
{
	autofree char *path = command_path("sandboxes", name, "/checkpoints");

	return command_call_slowly("POST", path, body, taken, err);
}

int checkpoints_before_exec(const char *name, struct error *err)
{
	autojson json_object *taken = NULL;

	if (take_one(name, NULL, &taken, err) < 0)
		return -err->code;
	show_note("saved as %s", json_get_string(taken, "tag", ""));
	return 0;
}

static int checkpoint(const struct options *options, struct error *err)
{
	autojson json_object *body = json_object_new_object(), *taken = NULL;

	json_set_string(body, "tag", options->args[1]);
	if (options_has(options, "replace"))
		json_set_bool(body, "replace", true);
	if (options_has(options, "portable"))
		json_set_bool(body, "portable", true);
	if (take_one(options->args[0], body, &taken, err) < 0)
		return -err->code;
	if (options_has(options, "json"))
		show_json(taken);
	else
		show_line("%s", json_get_string(taken, "tag", ""));
	return EXIT_SUCCESS;
}

static const struct option_spec checkpoint_options[] = {
	{ "replace", 0, NULL, "Take the place of a checkpoint that has this tag" },
	{ "portable", 0, NULL, "Save only the workload, with CRIU, to restore on a fresh kernel" },
	{ NULL },
};

const struct command command_checkpoint = {
	.name = "checkpoint",
	.arguments = "NAME [TAG]",
	.summary = "Save a running sandbox's memory, disk and workspace, and print the tag",
	.details = "With no TAG it gets the next of step-1, step-2 and so on. Only the latest of "
		   "those are kept; one that you name stays until you remove it or its sandbox.",
	.examples = "  sandboxctl checkpoint dev before-upgrade\n"
		    "  sandboxctl checkpoint --portable dev to-move\n"
		    "  sandboxctl checkpoint dev\n",
	.progress = "Saving",
	.options = { checkpoint_options, json_option },
	.least_args = 1,
	.most_args = 2,
	.run = checkpoint,
};

static int list(const struct options *options, struct error *err)
{
	static const char *const headings[] = { "TAG", "KIND", "AFTER", "SIZE", "CREATED", NULL };
	autofree char *path = command_path("sandboxes", options->args[0], "/checkpoints");
	autojson json_object *reply = NULL;

	if (options_has(options, "json"))
		return command_print(path, "checkpoints", err);
	if (client_call("GET", path, NULL, &reply, err) < 0)
		return -err->code;
	if (options_has(options, "quiet")) {
		JSON_FOREACH(one, json_get(reply, "checkpoints"))
			show_line("%s", json_get_string(one.value, "tag", ""));
		return EXIT_SUCCESS;
	}

	struct table table = table_new(headings);
	JSON_FOREACH(one, json_get(reply, "checkpoints")) {
		autofree char *age = show_age(json_get_string(one.value, "created", ""));

		table_add(&table, "%s", json_get_string(one.value, "tag", ""));
		table_add(&table, "%s", json_get_string(one.value, "kind", ""));
		table_add(&table, "%s", json_get_string(one.value, "parent", "-"));
		table_add(&table, "%s", units_size(json_get_int(one.value, "size", 0)).text);
		table_add(&table, "%s", age);
	}
	table_print(&table);
	return EXIT_SUCCESS;
}

const struct command command_checkpoint_ls = {
	.name = "checkpoint ls",
	.arguments = "NAME",
	.summary = "List a sandbox's checkpoints, oldest first",
	.examples = "  sandboxctl checkpoint ls dev\n",
	.options = { list_options },
	.least_args = 1,
	.most_args = 1,
	.run = list,
};

static int remove_each(const struct options *options, struct error *err)
{
	int status = EXIT_SUCCESS;

	STRV_FOREACH(tag, options->args + 1) {
		autofree char *encoded = client_encode(*tag);
		autofree char *suffix = xasprintf("/checkpoints/%s", encoded);
		autofree char *path = command_path("sandboxes", options->args[0], suffix);
		int result = **tag && !strchr(*tag, '/')
				     ? client_call("DELETE", path, NULL, NULL, err)
				     : error_set(err, ENOENT, "there is no checkpoint named \"%s\"",
						 *tag);

		if (result < 0) {
			error_print(err);
			status = EXIT_OURS;
		}
	}
	return status;
}

const struct command command_checkpoint_rm = {
	.name = "checkpoint rm",
	.arguments = "NAME TAG...",
	.summary = "Remove checkpoints; those that came after them stay whole",
	.examples = "  sandboxctl checkpoint rm dev before-upgrade\n",
	.progress = "Removing",
	.least_args = 2,
	.most_args = MANY,
	.run = remove_each,
};

/* Running one */

static int run_from(const char *collection, const char *name, const char *verb, json_object *body,
		    const struct options *options, struct error *err)
{
	autofree char *suffix = ceilings_launch_path(verb, options);
	autofree char *path = name ? command_path(collection, name, suffix)
				   : xasprintf("/v1/%s%s", collection, suffix);
	autojson json_object *sandbox = NULL;
	autostrv char **labels = NULL;
	autolaunch struct launch_policy policy = { 0 };

	if (request_policy(options, &policy, err) < 0)
		return -err->code;
	ceilings_to_json(&policy.ceilings, body);
	for (size_t i = 0; i < options->use_count; i++)
		if (streq(options->uses[i].name, "label"))
			strv_addf(&labels, "%s%s", options->uses[i].value,
				  strchr(options->uses[i].value, '=') ? "" : "=");
	if (labels)
		json_set_strv(body, "labels", labels);
	if (command_call_slowly("POST", path, body, &sandbox, err) < 0 ||
	    command_note_lost_secrets(sandbox, err) < 0)
		return -err->code;
	if (json_get(body, "name"))
		show_line("%s", json_get_string(sandbox, "name", ""));
	return EXIT_SUCCESS;
}

static int roll_back(const struct options *options, struct error *err)
{
	autojson json_object *body = json_object_new_object();

	json_set_string(body, "tag", options->args[1]);
	return run_from("sandboxes", options->args[0], "/rollback", body, options, err);
}

const struct command command_rollback = {
	.name = "rollback",
	.arguments = "NAME TAG",
	.summary = "Put a sandbox back as it was at a checkpoint, and let it run",
	.details =
		"It keeps the grants that it has now. What it wrote to a mount, or sent over the "
		"network, is not undone. Later checkpoints stay, so you can go forward again.",
	.examples = "  sandboxctl rollback dev before-upgrade\n",
	.progress = "Rolling back",
	.options = { wait_option },
	.least_args = 2,
	.most_args = 2,
	.run = roll_back,
};

static const struct option_spec offspring_options[] = {
	{ "label", 'l', "KEY=VALUE",
	  "A label for the new sandbox, in place of those it would inherit" },
	{ "memory", 'm', "SIZE",
	  "Its memory ceiling. Only a portable checkpoint's guest changes size" },
	{ "cpus", 0, "N", "Likewise, its CPUs" },
	{ "disk", 0, "SIZE", "Likewise, its disk" },
	{ NULL },
};

static int fork_one(const struct options *options, struct error *err)
{
	const char *source = options->args[0], *at = strchr(source, '@');
	autofree char *name = xstrndup(source, strcspn(source, "@"));
	autojson json_object *body = json_object_new_object();

	if (!*name)
		return error_set(err, EINVAL, "\"%s\" names no sandbox: write NAME or NAME@TAG",
				 source);
	json_set_string(body, "name", options->args[1]);
	json_set_string(body, "tag", at ? at + 1 : NULL);
	return run_from("sandboxes", name, "/fork", body, options, err);
}

const struct command command_fork = {
	.name = "fork",
	.arguments = "NAME[@TAG] NEW",
	.summary = "Start a copy of a sandbox, as it is now or as it was at a checkpoint",
	.details =
		"The copy has the same processes, files and ceilings, and the grants that the "
		"original has now, but for published ports. From then on the two are independent.",
	.examples = "  sandboxctl fork dev try-1\n"
		    "  sandboxctl fork dev@before-upgrade try-2\n",
	.progress = "Forking",
	.options = { offspring_options, wait_option },
	.least_args = 2,
	.most_args = 2,
	.run = fork_one,
};

/* Moving one */

static void set_path(json_object *body, const char *key, const char *path)
{
	autofree char *here = get_current_dir_name();
	autofree char *whole = *path == '/' ? xstrdup(path) : xasprintf("%s/%s", here ?: "", path);

	json_set_string(body, key, whole);
}

static int export(const struct options *options, struct error *err)
{
	autofree char *path = command_path("sandboxes", options->args[0], "/export");
	autojson json_object *body = json_object_new_object(), *reply = NULL;

	json_set_string(body, "tag", options->args[1]);
	set_path(body, "destination", options->args[2]);
	return passphrase_add(options, true, body, err)
		       ?: command_call_slowly("POST", path, body, &reply, err);
}

const struct command command_checkpoint_export = {
	.name = "checkpoint export",
	.arguments = "NAME TAG FILE",
	.summary = "Write a checkpoint to one file, encrypted with a passphrase",
	.details = "The file holds the workspace too, but not the image, and no grant or secret.",
	.examples = "  sandboxctl checkpoint export dev before-upgrade dev.checkpoint\n",
	.progress = "Exporting",
	.options = { passphrase_options },
	.least_args = 3,
	.most_args = 3,
	.run = export,
};

static int import(const struct options *options, struct error *err)
{
	autojson json_object *body = json_object_new_object();

	set_path(body, "source", options->args[0]);
	json_set_string(body, "name", options->args[1]);
	return passphrase_add(options, false, body, err)
		       ?: run_from("checkpoints", NULL, "/import", body, options, err);
}

const struct command command_checkpoint_import = {
	.name = "checkpoint import",
	.arguments = "FILE NEW",
	.summary = "Start a new sandbox, with no grants, from an exported checkpoint",
	.examples = "  sandboxctl checkpoint import dev.checkpoint dev-again\n",
	.progress = "Importing",
	.options = { passphrase_options, offspring_options, wait_option },
	.least_args = 2,
	.most_args = 2,
	.run = import,
};
