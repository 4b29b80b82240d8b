/* The volume commands. */
#include "cli/command.h"
#include "cli/show.h"
#include "common/units.h"

static void add_row(struct table *table, json_object *volume)
{
	table_add(table, "%s", json_get_string(volume, "name", ""));
	table_add(table, "%s", units_size(json_get_int(volume, "size", 0)).text);
	table_add(table, "%s", units_size(json_get_int(volume, "used", 0)).text);
	table_add(table, "%s", json_get_bool(volume, "in_use") ? "in use" : "free");
}

static int list(const struct options *options, struct error *err)
{
	return command_list(options, "volumes",
			    (const char *[]){ "NAME", "SIZE", "ON DISK", "STATUS", NULL }, add_row,
			    err);
}

const struct command command_volume_ls = {
	.name = "volume ls",
	.arguments = "",
	.summary = "List volumes",
	.examples = "  sandboxctl volume ls\n",
	.options = { list_options },
	.run = list,
};

static int remove_one(const struct options *options UNUSED, const char *name, struct error *err)
{
	return command_remove("volumes", name, "", err);
}

static int remove_volumes(const struct options *options, struct error *err UNUSED)
{
	return command_for_each(options, remove_one);
}

const struct command command_volume_rm = {
	.name = "volume rm",
	.arguments = "NAME...",
	.summary = "Remove volumes, and all that is in them",
	.examples = "  sandboxctl volume rm cache\n",
	.least_args = 1,
	.most_args = MANY,
	.run = remove_volumes,
};
