/* The commands that change ceilings: update and renew. */
#include "cli/ceilings.h"

#include "cli/request.h"
#include "cli/show.h"
#include "common/session.h"
#include "policy/ceiling.h"

const struct option_spec ceiling_options[] = {
	{ "memory", 'm', "SIZE", "Memory for the guest and its VMM together (default: 512M)" },
	{ "cpus", 0, "N", "CPUs, such as 2 or 0.5 (default: 1)" },
	{ "disk", 0, "SIZE", "Room for all that the guest writes (default: 4G)" },
	{ "timeout", 0, "TIME", "End the sandbox this long after its launch, such as 60s" },
	{ "lease", 0, "TIME", "End it after this long with no client and no renewal" },
	{ "disk-iops", 0, "N", "Disk operations a second (default: 20000)" },
	{ "disk-bandwidth", 0, "RATE", "Bytes to and from disks, such as 50M/s (default: 1G/s)" },
	{ "mount-bytes", 0, "SIZE", "Bytes that it may write to mounts, in all (default: 64G)" },
	{ "mount-files", 0, "N", "Files that it may create on mounts, in all (default: 1000000)" },
	{ "net-bandwidth", 0, "RATE", "Bytes on the network, each way (default: 1G/s)" },
	{ "connections", 0, "N", "Network flows at once (default: 2048)" },
	{ "output-kept", 0, "SIZE", "Output that logs keeps (default: 8M)" },
	{ "record-rate", 0, "N", "Audit records a second that it may cause (default: 5000)" },
	{ NULL },
};

const struct option_spec wait_option[] = {
	{ "wait", 0, "TIME", "If the node is full, queue for this long, or 0s (default: 30s)" },
	{ NULL },
};

char *ceilings_launch_path(const char *path, const struct options *options)
{
	if (!options_has(options, "wait"))
		return xstrdup(path);

	autofree char *wait = client_encode(options_get(options, "wait"));
	return xasprintf("%s?wait=%s", path, wait);
}

static int update(const struct options *options, struct error *err)
{
	autofree char *path = command_path("sandboxes", options->args[0], "/update");
	autolaunch struct launch_policy policy = { 0 };
	autojson json_object *body = json_object_new_object();
	autojson json_object *reply = NULL;

	if (request_policy(options, &policy, err) < 0)
		return -err->code;
	ceilings_to_json(&policy.ceilings, body);
	if (client_call("POST", path, body, &reply, err) < 0)
		return -err->code;
	JSON_FOREACH(note, json_get(reply, "notes"))
		show_note("%s", json_object_get_string(note.value));
	if (options_has(options, "json"))
		show_json(json_get(reply, "ceilings"));
	return EXIT_SUCCESS;
}

const struct command command_update = {
	.name = "update",
	.arguments = "NAME",
	.summary = "Change a sandbox's ceilings, running or stopped",
	.details = "A ceiling that you leave out stays as it is. The defaults are a launch's.",
	.examples = "  sandboxctl update dev --cpus 0.5 --net-bandwidth 1M/s\n"
		    "  sandboxctl update dev --timeout 2h\n",
	.options = { ceiling_options, json_option },
	.least_args = 1,
	.most_args = 1,
	.run = update,
};

static int renew_one(const struct options *options UNUSED, const char *name, struct error *err)
{
	autofree char *path = command_path("sandboxes", name, "/renew");

	return client_call("POST", path, NULL, NULL, err);
}

static int renew(const struct options *options, struct error *err UNUSED)
{
	return command_for_each(options, renew_one);
}

const struct command command_renew = {
	.name = "renew",
	.arguments = "NAME...",
	.summary = "Start the --lease of sandboxes afresh",
	.examples = "  sandboxctl create --name dev --lease 5m busybox\n"
		    "  sandboxctl renew dev\n",
	.least_args = 1,
	.most_args = MANY,
	.run = renew,
};
