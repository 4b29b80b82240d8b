/* The image commands. */
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/show.h"
#include "common/units.h"

/* The daemon opens the source itself. What has no name, such as a pipe, it reaches through us. */
static int locate_source(const char *given, int *held, char **source, struct error *err)
{
	bool piped = streq(given, "-");
	struct stat status;

	if (piped && isatty(STDIN_FILENO))
		return error_set(err, EINVAL, "standard input is a terminal, not an archive");
	*held = piped ? dup(STDIN_FILENO) : open(given, O_PATH | O_CLOEXEC);
	if (*held < 0 || fstat(*held, &status) < 0)
		return error_sys(err, "cannot read %s", given);
	*source = piped || S_ISFIFO(status.st_mode) ? NULL : realpath(given, NULL);
	*source = *source ?: xasprintf("/proc/%d/fd/%d", getpid(), *held);
	return 0;
}

static int import(const struct options *options, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	autojson json_object *image = NULL;
	autofree char *source = NULL;
	autoclose int held = -1;

	if (locate_source(options->args[0], &held, &source, err) < 0)
		return -err->code;
	json_set_string(request, "source", source);
	json_set_string(request, "name", options->args[1]);
	if (command_call_slowly("POST", "/v1/images", request, &image, err) < 0)
		return -err->code;

	if (options_has(options, "json"))
		show_json(image);
	else
		show_line("%s  %s  %s", json_get_string(image, "name", ""),
			  json_get_string(image, "digest", ""),
			  units_size(json_get_int(image, "size", 0)).text);
	return EXIT_SUCCESS;
}

const struct command command_image_import = {
	.name = "image import",
	.arguments = "FILE|DIR|- NAME",
	.summary = "Make an image from a folder, a root tarball, an OCI layout or `docker save`",
	.examples = "  sandboxctl image import debian-python.tar py\n"
		    "  docker save node:22 | sandboxctl image import - node\n",
	.options = { json_option },
	.least_args = 2,
	.most_args = 2,
	.run = import,
};

static void add_row(struct table *table, json_object *image)
{
	autofree char *age = show_age(json_get_string(image, "imported", ""));
	char digest[13];

	table_add(table, "%s", json_get_string(image, "name", ""));
	table_add(table, "%s",
		  show_short_digest(json_get_string(image, "digest", "(damaged)"), digest));
	table_add(table, "%s", units_size(json_get_int(image, "size", 0)).text);
	table_add(table, "%s", age);
}

static int list(const struct options *options, struct error *err)
{
	return command_list(options, "images",
			    (const char *[]){ "NAME", "DIGEST", "SIZE", "IMPORTED", NULL }, add_row,
			    err);
}

const struct command command_image_ls = {
	.name = "image ls",
	.arguments = "",
	.summary = "List images",
	.examples = "  sandboxctl image ls\n",
	.options = { list_options },
	.run = list,
};

static int inspect(const struct options *options, struct error *err)
{
	autofree char *path = command_path("images", options->args[0], "");

	return command_print(path, NULL, err);
}

const struct command command_image_inspect = {
	.name = "image inspect",
	.arguments = "NAME",
	.summary = "Show an image's digest and config, as JSON",
	.examples = "  sandboxctl image inspect py\n",
	.options = { json_option },
	.least_args = 1,
	.most_args = 1,
	.run = inspect,
};

static int remove_one(const struct options *options UNUSED, const char *name, struct error *err)
{
	return command_remove("images", name, "", err);
}

static int remove_images(const struct options *options, struct error *err UNUSED)
{
	return command_for_each(options, remove_one);
}

const struct command command_image_rm = {
	.name = "image rm",
	.arguments = "NAME...",
	.summary = "Remove images",
	.examples = "  sandboxctl image rm py\n",
	.least_args = 1,
	.most_args = MANY,
	.run = remove_images,
};

static int verify(const struct options *options, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	autojson json_object *reply = NULL;
	int status = EXIT_SUCCESS;

	json_set_strv(request, "names", options->args);
	if (client_call("POST", "/v1/images/verify", request, &reply, err) < 0)
		return -err->code;
	if (options_has(options, "json"))
		show_json(json_get(reply, "verified"));
	JSON_FOREACH(item, json_get(reply, "verified")) {
		json_object *errors = json_get(item.value, "errors");

		status = errors ? EXIT_FAILURE : status;
		if (options_has(options, "json"))
			continue;
		show_line("%s: %s", json_get_string(item.value, "name", ""),
			  errors ? "DAMAGED" : "ok");
		JSON_FOREACH(error, errors)
			show_line("  %s", json_object_get_string(error.value));
	}
	return status;
}

const struct command command_image_verify = {
	.name = "image verify",
	.arguments = "[NAME...]",
	.summary = "Hash images again, or all and the kernel and init; exit 1 if any is damaged",
	.examples = "  sandboxctl image verify\n"
		    "  sandboxctl image verify py\n",
	.progress = "Hashing",
	.options = { json_option },
	.most_args = MANY,
	.run = verify,
};

static int prune(const struct options *options, struct error *err)
{
	autojson json_object *request = json_object_new_object();
	autojson json_object *reply = NULL;

	json_set_bool(request, "all", options_has(options, "all"));
	if (client_call("POST", "/v1/images/prune", request, &reply, err) < 0)
		return -err->code;
	if (options_has(options, "json")) {
		show_json(reply);
		return EXIT_SUCCESS;
	}
	JSON_FOREACH(name, json_get(reply, "removed"))
		show_line("removed %s", json_object_get_string(name.value));
	show_line("freed %s", units_size(json_get_int(reply, "freed", 0)).text);
	return EXIT_SUCCESS;
}

static const struct option_spec prune_options[] = {
	{ "all", 'a', NULL, "Also remove every image that no sandbox uses" },
	{ NULL },
};

const struct command command_image_prune = {
	.name = "image prune",
	.arguments = "",
	.summary = "Remove unfinished downloads, and names that can no longer be read",
	.examples = "  sandboxctl image prune\n"
		    "  sandboxctl image prune --all\n",
	.progress = "Pruning",
	.options = { prune_options, json_option },
	.run = prune,
};
