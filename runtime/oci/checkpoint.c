/* checkpoint, and what restore adds to a create. Both leave the files to the daemon. */
#include "runtime/oci/checkpoint.h"

#include "common/client.h"

/* clang-format off */
/* Those without help are about CRIU. A guest's memory holds all that they ask to have kept. */
const struct option_spec checkpoint_options[] = {
	{ "image-path", 0, "DIR", "The checkpoint's folder (default: ./checkpoint)" },
	{ "work-path", 0, "DIR" },
	{ "parent-path", 0, "DIR" },
	{ "tcp-established" },
	{ "tcp-skip-in-flight" },
	{ "tcp-close" },
	{ "ext-unix-sk" },
	{ "shell-job" },
	{ "file-locks" },
	{ "link-remap" },
	{ "auto-dedup" },
	{ "empty-ns", 0, "NAME" },
	{ "manage-cgroups-mode", 0, "MODE" },
	{ "lsm-profile", 0, "PROFILE" },
	{ "lsm-mount-context", 0, "LABEL" },
	{ "lazy-pages" },
	{ "page-server", 0, "ADDRESS" },
	{ "status-fd", 0, "FD" },
	{ NULL },
}, checkpoint_keep_options[] = {
	{ "leave-running", 0, NULL, "Let it go on afterwards" },
	{ "pre-dump", 0, NULL, "The same: each checkpoint is whole" },
	{ NULL },
};
/* clang-format on */

int checkpoint_find_folder(const struct options *options, bool make, char **folder,
			   struct error *err)
{
	static const char *const refused[] = { "lazy-pages", "page-server", "status-fd" };
	const char *given = options_get(options, "image-path") ?: "checkpoint";

	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		if (options_has(options, refused[i]))
			return error_set(
				err, ENOTSUP,
				"--%s is not supported: a checkpoint is always a whole folder",
				refused[i]);

	autoclose int made = make ? file_make_folder(AT_FDCWD, given, 0700, err) : -1;
	if (make && made < 0)
		return made;
	*folder = realpath(given, NULL);
	return *folder ? 0 : error_sys(err, "cannot open the checkpoint %s", given);
}

static int save(const struct container *container, const char *folder, struct error *err)
{
	autojson json_object *body = json_object_new_object();
	autofree char *path =
		xasprintf("/v1/sandboxes%s/save", strrchr(container_sandbox(container), '/'));

	json_set_string(body, "folder", folder);
	return client_call("POST", path, body, NULL, err);
}

int command_checkpoint(struct invocation *call, struct error *err)
{
	const struct container *container = &call->container;
	const char *status = container_status(container);
	const bool stays =
		options_has(&call->own, "leave-running") || options_has(&call->own, "pre-dump");
	/* One that is to end must do nothing after the moment that it will be restored to. */
	const bool pauses = !stays && streq(status, "running");
	autofree char *folder = NULL;
	struct error ignored;

	if (!streq(status, "running") && !streq(status, "paused"))
		return error_set(err, EBUSY,
				 "cannot checkpoint a container that is %s: container not running",
				 status);
	if (!container_sandbox(container))
		return error_set(err, ENOTSUP, "a pod's pause container has nothing to checkpoint");
	if (checkpoint_find_folder(&call->own, true, &folder, err) < 0 ||
	    (pauses && container_ask(container, message_new("pause"), err) < 0))
		return -err->code;
	if (save(container, folder, err) < 0) {
		if (pauses)
			container_ask(container, message_new("resume"), &ignored);
		return -err->code;
	}
	return stays ? EXIT_SUCCESS : container_destroy(container, err);
}
