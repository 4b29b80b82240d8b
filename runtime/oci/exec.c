/* exec: one more process in a container's guest, with a stand-in of its own. */
#include "common/home.h"
#include "common/strv.h"
#include "common/units.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/fields.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/namespaces.h"
#include "runtime/oci/resources.h"
#include "runtime/oci/stand_in.h"

static int settle_in(struct stand_in *stand_in, struct error *err)
{
	if (resources_join(&stand_in->cgroup, err) < 0 ||
	    namespaces_join(stand_in->container, err) < 0 || stand_in_enter_jail(stand_in, err) < 0)
		return -err->code;
	return stand_in_await_process(stand_in, err);
}

/* The shim decides, and has the exec recorded. The guest starts on it while we start the stand-in.
 */
static int ask_shim(const struct container *container, struct stand_in *stand_in, struct error *err)
{
	stand_in->container = container_open_stand_in(container, err);
	if (stand_in->container < 0)
		return error_wrap(err, "cannot exec in a stopped container");
	if (!container_sandbox(container))
		return error_set(err, ENOTSUP,
				 "cannot exec in a pod's pause container: it has no guest");
	stand_in->channel.fd = channel_connect(container_sandbox(container), HOME_SHIM_SOCKET);
	if (stand_in->channel.fd < 0)
		return error_set(err, ESRCH,
				 "cannot exec in a stopped container: container not running");

	json_object *message = message_new("exec");
	json_set_int(message, "id", 1);
	json_set(message, "process", json_object_get(stand_in->process));
	return channel_send(&stand_in->channel, message, err);
}

/* `process` is as in config.json. */
static int run(const struct container *container, json_object *process,
	       const struct options *options, struct error *err)
{
	static stand_in_stage *const stages[] = { settle_in, NULL };
	autojson json_object *translated = json_object_new_object();
	CLEANUP(stand_in_free)
	struct stand_in stand_in = { stages,
				     options,
				     translated,
				     .channel.fd = -1,
				     .container = -1,
				     .control = -1,
				     .cgroup = container_cgroup(container),
				     .uid = json_get_int(container->state, "uid", 0),
				     .foreground = !options_has(options, "detach") };

	if (stand_in.foreground)
		stand_in_hold_signals();
	if (fields_check(process, "process.", err) < 0 ||
	    bundle_read_process(process, translated, err) < 0 ||
	    stand_in_check(&stand_in, err) < 0 || ask_shim(container, &stand_in, err) < 0 ||
	    stand_in_start(&stand_in, err) < 0 || stand_in_advance(&stand_in, err) < 0 ||
	    stand_in_release(&stand_in, err) < 0)
		return error_wrap(err, "exec failed");
	return stand_in.foreground ? stand_in_wait(&stand_in) : EXIT_SUCCESS;
}

static json_object *copy_main_process(const struct container *container)
{
	json_object *process = NULL;

	json_object_deep_copy(json_get(container->state, "process"), &process, NULL);
	json_set_bool(process, "terminal", false);
	json_object_object_del(process, "consoleSize");
	return process;
}

static void append(json_object *object, const char *key, json_object *item)
{
	json_object_array_add(json_get(object, key) ?: json_set_array(object, key), item);
}

static int set_user(json_object *user, const struct option_use *use, struct error *err)
{
	autofree char *copy = xstrdup(use->value);
	char *second = copy;
	uint64_t first, gid = 0;

	if (!units_parse_uint(strsep(&second, ":"), UINT32_MAX, &first) ||
	    (second && !units_parse_uint(second, UINT32_MAX, &gid)))
		return error_set(err, EINVAL, "--%s takes numbers, not \"%s\"", use->name,
				 use->value);
	if (!streq(use->name, "user"))
		append(user, "additionalGids", json_object_new_int64((int64_t)first));
	else
		json_set_int(user, "uid", (int64_t)first);
	if (second)
		json_set_int(user, "gid", (int64_t)gid);
	return 0;
}

static int apply_option(json_object *process, const struct option_use *use, struct error *err)
{
	static const char *const sets[] = { "bounding", "effective", "permitted" };

	if (streq(use->name, "user") || streq(use->name, "additional-gids"))
		return set_user(json_get(process, "user") ?: json_set_object(process, "user"), use,
				err);
	if (streq(use->name, "env"))
		append(process, "env", json_object_new_string(use->value));
	else if (streq(use->name, "cwd"))
		json_set_string(process, "cwd", use->value);
	else if (streq(use->name, "tty"))
		json_set_bool(process, "terminal", true);
	else if (streq(use->name, "no-new-privs"))
		json_set_bool(process, "noNewPrivileges", true);
	for (size_t i = 0; streq(use->name, "cap") && i < ARRAY_LEN(sets); i++)
		append(json_get(process, "capabilities")
			       ?: json_set_object(process, "capabilities"),
		       sets[i], json_object_new_string(use->value));
	return 0;
}

/* What holds for the container holds for an exec that says nothing of it. */
static int load_process(const struct container *container, const char *file, json_object **process,
			struct error *err)
{
	static const char *const inherited[] = { "capabilities", "rlimits", "oomScoreAdj" };

	if (json_load(AT_FDCWD, file, OCI_MAX_FILE, process, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
		if (!json_get(*process, inherited[i]))
			json_copy(*process, json_get(container->state, "process"), inherited[i]);
	return 0;
}

static int read_process(const struct invocation *call, json_object **process, struct error *err)
{
	const struct options *options = &call->own;
	const char *file = options_get(options, "process");
	char *const *args = options->args + 1;

	if (file)
		return load_process(&call->container, file, process, err);
	args += *args && streq(*args, "--");
	if (!*args)
		return error_set(err, EINVAL, "exec needs a command, or --process");
	*process = copy_main_process(&call->container);
	json_set_strv(*process, "args", args);
	for (size_t i = 0; i < options->use_count; i++)
		if (apply_option(*process, &options->uses[i], err) < 0)
			return -err->code;
	return 0;
}

int command_exec(struct invocation *call, struct error *err)
{
	autojson json_object *process = NULL;

	return read_process(call, &process, err) ?: run(&call->container, process, &call->own, err);
}

/* A program of the image's must never run on the host. It is given its path as its own name. */
static int launch_in_guest(json_object *hook, const void *container)
{
	autojson json_object *process = copy_main_process(container);
	autostrv char **given = json_get_strv(hook, "args");
	autostrv char **args = NULL;
	struct error err;

	strv_add(&args, json_get_string(hook, "path", ""));
	strv_extend(&args, given ? given + 1 : NULL);
	json_set_strv(process, "args", args);
	json_copy(process, hook, "env");

	int status = run(container, process, &(struct options){ 0 }, &err);
	if (status < 0)
		error_print(&err);
	return status < 0 ? EXIT_OURS : status;
}

int exec_run_hooks(const struct container *container, struct error *err)
{
	autojson json_object *state = container_describe(container, "created");

	json_set_int(state, "pid", 1);
	return hooks_launch(json_get(container->state, "hooks"), "startContainer", state,
			    launch_in_guest, container, err);
}
