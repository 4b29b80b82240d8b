/* The commands that change a container that exists. */
#include "runtime/oci/commands.h"

#include <sys/pidfd.h>

#include "common/client.h"
#include "common/units.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/fields.h"
#include "runtime/oci/resources.h"

static int require_status(const struct container *container, const char *wanted, const char *verb,
			  struct error *err)
{
	const char *status = container_status(container);

	if (streq(status, wanted))
		return 0;
	return error_set(err, EBUSY, "cannot %s a container that is %s: container not %s", verb,
			 status, wanted);
}

/* A pause container has no guest, and so nothing to start or to freeze. */
static int tell_shim(const struct container *container, const char *op, struct error *err)
{
	return container_sandbox(container) ? container_ask(container, message_new(op), err) : 0;
}

int command_start(struct invocation *call, struct error *err)
{
	const struct container *container = &call->container;
	struct error ignored;

	if (require_status(container, "created", "start", err) < 0)
		return -err->code;
	/* Saved first: an engine deletes a container as soon as it has exited. */
	json_set_string(container->state, "stage", "running");
	if ((container_sandbox(container) && exec_run_hooks(container, err) < 0) ||
	    container_save(container, err) < 0 || tell_shim(container, "start", err) < 0 ||
	    container_run_hooks(container, "poststart", "running", err) < 0) {
		container_stop(container, &ignored);
		return -err->code;
	}
	return EXIT_SUCCESS;
}

static int send_signal(const struct container *container, int number, bool all, struct error *err)
{
	autoclose int stand_in = container_open_stand_in(container, err);

	if (stand_in < 0)
		return stand_in;
	if (!container_sandbox(container))
		return pidfd_send_signal(stand_in, number, NULL, 0) < 0
			       ? error_set(err, ESRCH, "container not running")
			       : 0;

	json_object *message = message_new("signal");
	json_set_int(message, "number", number);
	json_set_bool(message, "all", all);
	int result = container_ask(container, message, err);
	/* All that is left of it is a stand-in whose output nobody reads. */
	if (result == -ESRCH && number == SIGKILL)
		pidfd_send_signal(stand_in, SIGKILL, NULL, 0);
	return result;
}

int command_kill(struct invocation *call, struct error *err)
{
	int number = units_parse_signal(call->own.args[1] ?: "TERM");
	bool all = options_has(&call->own, "all");

	if (number < 0)
		return error_set(err, EINVAL, "unknown signal \"%s\"", call->own.args[1]);

	int result = send_signal(&call->container, number, all, err);
	return result == -ESRCH && all ? EXIT_SUCCESS : result;
}

int command_pause(struct invocation *call, struct error *err)
{
	return require_status(&call->container, "running", "pause", err)
		       ?: tell_shim(&call->container, "pause", err);
}

int command_resume(struct invocation *call, struct error *err)
{
	const char *paused = container_sandbox(&call->container) ? "paused" : "running";

	return require_status(&call->container, paused, "resume", err)
		       ?: tell_shim(&call->container, "resume", err);
}

static int read_resources(const struct options *options, json_object **resources, struct error *err)
{
	static const char *const flags[][3] = {
		{ "memory", "memory", "limit" },   { "cpu-quota", "cpu", "quota" },
		{ "cpu-period", "cpu", "period" }, { "cpu-share", "cpu", "shares" },
		{ "pids-limit", "pids", "limit" },
	};
	const char *file = options_get(options, "resources");
	autobuf struct buf text = { 0 };

	if (!file)
		*resources = json_object_new_object();
	else if (!streq(file, "-") && file_read(AT_FDCWD, file, OCI_MAX_FILE, &text, err) < 0)
		return -err->code;
	else if (streq(file, "-") && file_read_fd(STDIN_FILENO, OCI_MAX_FILE, &text) < 0)
		return error_sys(err, "cannot read the resources");
	else if (json_parse(text.data, text.length, resources, err) < 0)
		return error_wrap(err, "the resources");
	if (fields_check(*resources, "linux.resources.", err) < 0)
		return -err->code;

	for (size_t i = 0; i < ARRAY_LEN(flags); i++) {
		const char *value = options_get(options, flags[i][0]);
		uint64_t number;

		if (!value)
			continue;
		if (!units_parse_uint(value, INT64_MAX, &number) &&
		    (i > 0 || units_parse_size(value, &number, err) < 0))
			return error_set(err, EINVAL, "--%s takes a number, not \"%s\"",
					 flags[i][0], value);
		json_set_int(json_get(*resources, flags[i][1])
				     ?: json_set_object(*resources, flags[i][1]),
			     flags[i][2], (int64_t)number);
	}
	return 0;
}

/* An engine sends only what has changed, but a quota means nothing without its period. */
static bool complete_cpu(const struct container *container, json_object *resources)
{
	static const char *const keys[] = { "quota", "period" };
	json_object *cpu = json_get(resources, "cpu");

	if (!json_get_int(cpu, "quota", 0) && !json_get_int(cpu, "period", 0))
		return false;
	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		if (json_get_int(cpu, keys[i], 0) == 0)
			json_copy(cpu, json_get(container->state, "cpu"), keys[i]);
	json_copy(container->state, resources, "cpu");
	return true;
}

/* Through the daemon, which admits and records it. */
static int update_ceilings(const struct container *container, json_object *resources,
			   struct error *err)
{
	autojson json_object *policy = resources_ceilings(resources);
	autojson json_object *changes = json_object_new_object();
	autofree char *path =
		xasprintf("/v1/sandboxes%s/update", strrchr(container_sandbox(container), '/'));

	json_copy(changes, policy, "memory");
	json_copy(changes, policy, "cpus");
	if (json_object_object_length(changes) > 0 &&
	    client_call("POST", path, changes, NULL, err) < 0)
		return -err->code;
	if (json_get_int(json_get(resources, "pids"), "limit", 0) == 0)
		return 0;

	json_object *message = message_new("pids");
	json_set_int(message, "limit", resources_pids(resources));
	return container_ask(container, message, err);
}

int command_update(struct invocation *call, struct error *err)
{
	const struct container *container = &call->container;
	CLEANUP(cgroup_free) struct cgroup cgroup = container_cgroup(container);
	autojson json_object *resources = NULL;
	autoclose int stand_in = container_open_stand_in(container, err);

	if (stand_in < 0 || read_resources(&call->own, &resources, err) < 0 ||
	    resources_check(&cgroup, resources, err) < 0)
		return -err->code;

	bool cpu_changes = complete_cpu(container, resources);
	if ((container_sandbox(container) && update_ceilings(container, resources, err) < 0) ||
	    (cpu_changes && container_save(container, err) < 0))
		return -err->code;
	return resources_apply(&cgroup, resources, err);
}

int command_delete(struct invocation *call, struct error *err)
{
	struct container *container = &call->container;
	bool force = options_has(&call->own, "force");
	int result = container_load(call->root, call->own.args[0], container, err);

	/* A create that was killed at once leaves a folder with no state in it. */
	if (result < 0 && !(result == -ENOENT && force))
		return result;

	const char *status = force ? "stopped" : container_status(container);
	if (!streq(status, "stopped") && !streq(status, "created")) {
		error_set(err, EBUSY, "cannot delete container %s that is not stopped: %s",
			  container->id, status);
		return error_hint(err, "kill it first, or use --force");
	}
	return container_destroy(container, err);
}
