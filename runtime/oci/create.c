/* create, run and restore. */
#include "common/client.h"
#include "common/handover.h"
#include "common/home.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "common/timings.h"
#include "common/units.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/checkpoint.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/hooks.h"
#include "runtime/oci/namespaces.h"
#include "runtime/oci/resources.h"
#include "runtime/oci/spare.h"
#include "runtime/oci/stand_in.h"
#include "runtime/oci/systemd.h"
#include "runtime/oci/view.h"

/* Just below the uids of sandboxes. */
#define PAUSE_UID 0x6fffffff

struct creation {
	struct invocation *call;
	struct bundle bundle;
	struct stand_in stand_in;
	struct engine_terms terms; /* as the daemon admitted them */
	char *checkpoint;          /* the folder to restore from, if any */
	int handover;              /* the shim's connection to the daemon */
	int spare;                 /* one that the daemon offered, or -1 */
	json_object *timings;
	char *origin;
};

static void free_creation(struct creation *creation)
{
	stand_in_free(&creation->stand_in);
	bundle_free(&creation->bundle);
	free(creation->checkpoint);
	close_fd(&creation->handover);
	close_fd(&creation->spare);
	json_free(&creation->timings);
	free(creation->origin);
}

/* The stand-in's stages */

static int take_place(struct stand_in *stand_in, struct error *err)
{
	const struct creation *creation = container_of(stand_in, struct creation, stand_in);

	if (resources_make_cgroup(&stand_in->cgroup, err) < 0 ||
	    cgroup_join(&stand_in->cgroup, err) < 0)
		return -err->code;
	return namespaces_enter(creation->bundle.config, err);
}

static int take_root(struct stand_in *stand_in, struct error *err)
{
	const struct creation *creation = container_of(stand_in, struct creation, stand_in);
	const struct container *container = &creation->call->container;
	const struct plan *plan = &creation->bundle.plan;
	const bool live = !creation->bundle.is_pause && !creation->terms.verified;
	autoclose int view = view_build(plan, live, err);

	/* A hook in the container's namespaces is given the pid as it is seen from there. */
	json_set_int(container->state, "pid", getpid());
	if (view < 0 || container_run_hooks(container, "createContainer", "creating", err) < 0 ||
	    view_enter(view, live && !plan->guest.read_only_root, err) < 0)
		return -err->code;
	close_fd(&view);
	return stand_in_enter_jail(stand_in, err);
}

/* The runtime's steps */

/* Written before anything is created, so that `delete` can undo a `create` that was killed. */
static int note_intent(struct creation *creation, struct error *err)
{
	static const char *const kept[] = { "annotations", "hooks", "process" };
	const struct container *container = &creation->call->container;
	const struct plan *plan = &creation->bundle.plan;
	autostrv char **environment = home_environment();

	if (cgroup_locate(plan->engine.cgroup, &creation->stand_in.cgroup, err) < 0)
		return -err->code;

	/* Its limits would be overwritten, and deleting this container would remove it. */
	if (resources_in_use(&creation->stand_in.cgroup))
		return error_set(err, EBUSY, "the cgroup %s has processes or cgroups in it already",
				 plan->engine.cgroup);
	container_set_cgroup(container, &creation->stand_in.cgroup);
	json_set_string(container->state, "bundle", creation->bundle.path);
	json_set_string(container->state, "rootfs", plan->engine.root);
	json_set_string(container->state, "created", units_now().text);
	json_set_string(container->state, "home", strv_get_env(environment, "SANDBOXD_HOME"));
	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		json_copy(container->state, creation->bundle.config, kept[i]);
	json_copy(container->state,
		  json_get(json_get(creation->bundle.config, "linux"), "resources"), "cpu");
	return container_save(container, err);
}

/* The daemon admits, verifies and records the launch, and gives us the shim's connection to it. */
static int seek_admission(struct creation *creation, struct error *err)
{
	struct stand_in *stand_in = &creation->stand_in;
	json_object *state = creation->call->container.state;
	automessage struct message message = { 0 };

	stand_in->uid = PAUSE_UID;
	if (creation->bundle.is_pause)
		return creation->checkpoint
			       ? error_set(err, ENOTSUP,
					   "a pod's pause container has nothing to restore")
			       : 0;
	json_set_string(creation->bundle.request, "restore", creation->checkpoint);
	timings_mark(&creation->timings, TIMING_BUNDLE);
	if (client_session("POST", "/v1/runs", creation->bundle.request, &stand_in->channel, err) <
		    0 ||
	    session_await(&(struct session){ &stand_in->channel }, "admitted", &message, err) < 0 ||
	    engine_terms_from_json(json_get(message.body, "terms"), &creation->terms, err) < 0)
		return -err->code;
	if (message.fd_count == 0)
		return error_set(err, EPROTO, "the daemon sent no connection for the shim");
	creation->handover = take_fd(&message.fds[0]);
	creation->spare = message.fd_count > 1 ? take_fd(&message.fds[1]) : -1;
	stand_in->uid = json_get_int(message.body, "uid", 0);
	json_set_int(state, "uid", stand_in->uid);
	json_set_string(state, "sandbox", json_get_string(message.body, "folder", ""));
	if (creation->terms.sealed &&
	    json_length(json_get(json_get(state, "hooks"), "startContainer")) > 0)
		return error_set(err, EPERM, "a sealed container runs no startContainer hook");
	return 0;
}

static int start_stand_in(struct creation *creation, struct error *err)
{
	const struct container *container = &creation->call->container;
	struct stand_in *stand_in = &creation->stand_in;

	/* All that we start inherits it. Lowering it takes a capability that we may lack. */
	if (json_get(json_get(creation->bundle.config, "process"), "oomScoreAdj"))
		file_printf(AT_FDCWD, "/proc/self/oom_score_adj", "%d",
			    creation->bundle.plan.process.oom_score_adj);
	if (stand_in_start(stand_in, err) < 0)
		return -err->code;
	container_set_pid(container, stand_in->pid);
	if (container_save(container, err) < 0 ||
	    (options_has(&creation->call->global, "systemd-cgroup") &&
	     systemd_start_scope(creation->bundle.plan.engine.cgroup, stand_in->pid, err) < 0))
		return -err->code;
	return stand_in_advance(stand_in, err);
}

static int run_hooks(struct creation *creation, struct error *err)
{
	const struct container *container = &creation->call->container;
	autoclose int folder = open(".", O_PATH | O_CLOEXEC);

	if (container_run_hooks(container, "prestart", "creating", err) < 0 ||
	    container_run_hooks(container, "createRuntime", "creating", err) < 0)
		return -err->code;
	/* Our options may hold relative paths. */
	if (fchdir(folder) < 0)
		return error_sys(err, "cannot return to the working folder");
	return stand_in_advance(&creation->stand_in, err);
}

/* The shim gets none of our streams: the engine waits for their end. */
static int boot(struct creation *creation, struct error *err)
{
	autofree char *shim = home_installed("lib/sandboxd/sandbox-shim");
	autofree char *path = xasprintf("/proc/%d/ns/net", creation->stand_in.pid);
	autoclose int network = open(path, O_RDONLY | O_CLOEXEC);
	const int fds[] = {
		-1, -1, -1, [HANDOVER_FD] = creation->handover, [HANDOVER_NETWORK_FD] = network
	};

	if (network < 0)
		return error_sys(err, "cannot open the container's network namespace");
	timings_mark(&creation->timings, TIMING_STAND_IN);
	if (creation->handover >= 0 &&
	    !spare_adopt(take_fd(&creation->spare), creation->handover, network,
			 &creation->stand_in.cgroup) &&
	    spawn_program((char *[]){ shim, creation->call->container.id, NULL }, fds,
			  ARRAY_LEN(fds), err) < 0)
		return -err->code;
	close_fd(&creation->handover);
	return stand_in_advance(&creation->stand_in, err);
}

/* Before the start, since the shim may be gone at any time after it. */
static int fetch_timings(struct creation *creation, struct error *err)
{
	const char *folder = container_sandbox(&creation->call->container);
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message state = { 0 };

	if (!folder || !options_has(&creation->call->own, "timings"))
		return 0;
	if (channel_call(folder, message_new("state"), &channel, &state, err) < 0)
		return -err->code;
	timings_merge(&creation->timings, json_get(state.body, "timings"));
	creation->origin = xstrdup(json_get_string(state.body, "origin", NULL));
	return 0;
}

static int show_timings(struct creation *creation, int status)
{
	timings_mark(&creation->timings, TIMING_FINISH);
	if (status >= 0 && options_has(&creation->call->own, "timings"))
		timings_print(creation->timings, creation->origin, stderr);
	return status;
}

static int conclude(struct creation *creation, struct error *err)
{
	json_object *resources = json_get(json_get(creation->bundle.config, "linux"), "resources");

	json_set_string(creation->call->container.state, "stage",
			creation->checkpoint ? "running" : "created");
	if (resources_apply(&creation->stand_in.cgroup, resources, err) < 0 ||
	    container_save(&creation->call->container, err) < 0)
		return -err->code;
	return stand_in_release(&creation->stand_in, err);
}

/* With no shim to say so, the daemon would record only that one had gone. */
static void report_failure(struct creation *creation, const struct error *failure)
{
	CLEANUP(channel_close) struct channel daemon = { .fd = take_fd(&creation->handover) };
	json_object *message = message_new("ended"), *report = json_set_object(message, "report");
	automessage struct message answer = { 0 };
	struct error err;

	json_set_string(report, "cause", "failure");
	json_set_int(report, "code", EXIT_OURS);
	json_set_string(report, "reported_by", "host");
	json_set(report, "error", json_from_error(failure));
	json_set_string(report, "ended", units_now().text);
	/* The daemon hangs up once it has removed the sandbox. */
	for (int result = channel_send(&daemon, message, &err); result == 0;)
		result = channel_receive(&daemon, &answer, &err);
}

static int undo(struct creation *creation, int result, const struct error *err)
{
	struct error ignored;

	if (creation->handover >= 0)
		report_failure(creation, err);
	stand_in_free(&creation->stand_in);
	container_destroy(&creation->call->container, &ignored);
	return result;
}

static int create(struct invocation *call, struct creation *creation, struct error *err)
{
	static stand_in_stage *const stages[] = { take_place, take_root, stand_in_await_process,
						  NULL };
	static int (*const steps[])(struct creation *, struct error *) = {
		note_intent, seek_admission, start_stand_in, run_hooks,
		boot,        fetch_timings,  conclude,
	};
	const char *id = call->own.args[0];
	struct stand_in *stand_in = &creation->stand_in;

	timings_mark(&creation->timings, TIMING_BEGIN);
	creation->call = call;
	creation->spare = -1;
	stand_in->stages = stages;
	stand_in->options = &call->own;
	creation->handover = stand_in->channel.fd = stand_in->container = stand_in->control = -1;
	if (container_check_id(id, err) < 0 ||
	    bundle_load(options_get(&call->own, "bundle") ?: ".", id,
			options_has(&call->global, "systemd-cgroup"), &creation->bundle, err) < 0)
		return -err->code;
	stand_in->process = json_get(creation->bundle.request, "process");
	if (stand_in_check(stand_in, err) < 0 ||
	    container_new(call->root, id, &call->container, err) < 0)
		return -err->code;

	for (size_t i = 0; i < ARRAY_LEN(steps); i++)
		if (steps[i](creation, err) < 0)
			return undo(creation, -err->code, err);
	return 0;
}

int command_create(struct invocation *call, struct error *err)
{
	CLEANUP(free_creation) struct creation creation = { 0 };

	return show_timings(&creation, create(call, &creation, err));
}

static int take_interrupt(void)
{
	sigset_t interrupts;

	sigemptyset(&interrupts);
	sigaddset(&interrupts, SIGINT);
	sigaddset(&interrupts, SIGTERM);
	sigaddset(&interrupts, SIGHUP);
	int number = sigtimedwait(&interrupts, NULL, &(struct timespec){ 0 });
	return MAX(number, 0);
}

/* Takes over `checkpoint`. A guest that is restored from one needs no start. */
static int run(struct invocation *call, char *checkpoint, struct error *err)
{
	const bool foreground = !options_has(&call->own, "detach");
	CLEANUP(free_creation)
	struct creation creation = { .stand_in.foreground = foreground, .checkpoint = checkpoint };

	/* An interrupt waits for the boot, so that there is a container to clean up after. */
	if (foreground)
		stand_in_hold_signals();
	if (create(call, &creation, err) < 0)
		return -err->code;

	int interrupt = foreground ? take_interrupt() : 0;
	if (interrupt)
		return undo(&creation, 128 + interrupt, err);
	if ((checkpoint ? container_run_hooks(&call->container, "poststart", "running", err)
			: command_start(call, err)) < 0)
		return undo(&creation, -err->code, err);
	timings_mark(&creation.timings, TIMING_START);
	if (!foreground)
		return show_timings(&creation, EXIT_SUCCESS);

	int status = stand_in_wait(&creation.stand_in);
	timings_mark(&creation.timings, TIMING_END);
	if (!options_has(&call->own, "keep") && container_destroy(&call->container, err) < 0)
		return -err->code;
	return show_timings(&creation, status);
}

int command_run(struct invocation *call, struct error *err)
{
	return run(call, NULL, err);
}

int command_restore(struct invocation *call, struct error *err)
{
	char *folder = NULL;

	return checkpoint_find_folder(&call->own, false, &folder, err) ?: run(call, folder, err);
}
