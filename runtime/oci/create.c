/* create and run. */
#include <signal.h>
#include <sys/wait.h>

#include "common/client.h"
#include "common/handover.h"
#include "common/home.h"
#include "common/spawn.h"
#include "common/terminal.h"
#include "common/units.h"
#include "runtime/oci/bundle.h"
#include "runtime/oci/commands.h"
#include "runtime/oci/container.h"
#include "runtime/oci/stand_in.h"

struct creation {
	const struct options *options;
	struct bundle bundle;
	struct container container;
	struct cgroup cgroup;
	struct channel channel;
	struct session session;
	bool foreground;
	pid_t stand_in;
};

static void free_creation(struct creation *creation)
{
	bundle_free(&creation->bundle);
	container_free(&creation->container);
	cgroup_free(&creation->cgroup);
}

static json_object *process_of(const struct creation *creation)
{
	return json_get(creation->bundle.plan, "process");
}

static int check_options(const struct invocation *call, const struct creation *creation,
			 struct error *err)
{
	bool terminal = json_get_bool(process_of(creation), "terminal");
	bool has_socket = options_has(&call->own, "console-socket");

	if (options_has(&call->global, "systemd-cgroup")) {
		error_set(err, ENOTSUP, "systemd cgroups are not supported");
		return error_hint(err, "set the engine's cgroup driver to cgroupfs");
	}
	if (!streq(options_get(&call->own, "preserve-fds") ?: "0", "0"))
		return error_set(err, ENOTSUP,
				 "--preserve-fds: a host descriptor cannot be passed into a guest");
	if (terminal && !has_socket && !creation->foreground)
		return error_set(err, EINVAL,
				 "process.terminal needs --console-socket, unless it is run in the "
				 "foreground");
	if (!terminal && has_socket)
		return error_set(err, EINVAL, "--console-socket needs process.terminal");
	return 0;
}

/* Written before anything is created, so that `delete` can undo a `create` that was killed. */
static int note_intent(struct creation *creation, struct error *err)
{
	json_object *state = creation->container.state,
		    *engine = json_get(creation->bundle.plan, "engine");
	const char *cgroup = json_get_string(engine, "cgroup", NULL);

	if (cgroup && cgroup_locate(cgroup, &creation->cgroup, err) < 0)
		return -err->code;
	json_set_string(state, "bundle", creation->bundle.path);
	json_set_string(state, "rootfs", json_get_string(engine, "root", ""));
	json_set_string(state, "created", units_now().text);
	json_copy(state, creation->bundle.config, "annotations");
	json_set_strv(state, "cgroups", creation->cgroup.folders);
	return container_save(&creation->container, err);
}

/* The daemon admits, verifies and records the launch, and gives us the shim's connection to it. */
static int launch(struct creation *creation, uid_t *uid, struct error *err)
{
	autofree char *shim = home_installed("lib/sandboxd/sandbox-shim");
	automessage struct message message = { 0 };

	if (client_session("POST", "/v1/runs", creation->bundle.plan, &creation->channel, err) <
		    0 ||
	    session_await(&creation->session, "admitted", &message, err) < 0)
		return -err->code;
	if (message.fd_count != 1)
		return error_set(err, EPROTO, "the daemon sent no connection for the shim");
	*uid = json_get_int(message.body, "uid", 0);
	json_set_string(creation->container.state, "sandbox",
			json_get_string(message.body, "folder", ""));

	/* The shim gets none of our streams: the engine waits for their end. */
	const int fds[] = { -1, -1, -1, [HANDOVER_FD] = message.fds[0] };
	if (container_save(&creation->container, err) < 0 ||
	    spawn_program((char *[]){ shim, creation->container.id, NULL }, fds, ARRAY_LEN(fds),
			  err) < 0)
		return -err->code;
	message_free(&message);
	return session_attach(&creation->session, err)
		       ?: session_await(&creation->session, "created", &message, err);
}

static int write_pid_file(const char *path, pid_t pid, struct error *err)
{
	autofree char *digits = xasprintf("%d", pid);

	return path ? file_replace(AT_FDCWD, path, digits, strlen(digits), FILE_VOLATILE, err) : 0;
}

static int bring_up(struct creation *creation, struct error *err)
{
	const char *console = options_get(creation->options, "console-socket");
	struct stand_in stand_in = { &creation->session, &creation->cgroup };
	autoclose int terminal = -1;

	if (note_intent(creation, err) < 0 || launch(creation, &stand_in.uid, err) < 0 ||
	    (console &&
	     (terminal = stand_in_make_terminal(console, process_of(creation), err)) < 0))
		return -err->code;
	if (json_get_bool(process_of(creation), "terminal"))
		creation->session.terminal = console ? STDIN_FILENO : terminal_find();
	stand_in.terminal = terminal;
	creation->stand_in = stand_in_start(&stand_in, err);
	if (creation->stand_in < 0)
		return creation->stand_in;

	container_set_pid(&creation->container, creation->stand_in);
	return container_save(&creation->container, err)
		       ?: write_pid_file(options_get(creation->options, "pid-file"),
					 creation->stand_in, err);
}

static int undo(const struct creation *creation, int result)
{
	struct error ignored;

	container_destroy(&creation->container, &ignored);
	return result;
}

static int create(const struct invocation *call, struct creation *creation, struct error *err)
{
	const char *id = call->own.args[0];

	creation->options = &call->own;
	creation->channel.fd = -1;
	creation->session = (struct session){
		&creation->channel, { -1, -1, -1 }, .copy_stdin = true, .terminal = -1
	};
	if (bundle_load(options_get(&call->own, "bundle") ?: ".", id, &creation->bundle, err) < 0 ||
	    check_options(call, creation, err) < 0 ||
	    container_new(call->root, id, &creation->container, err) < 0)
		return -err->code;

	int result = bring_up(creation, err);
	/* From here the stand-in alone keeps the container alive. */
	channel_close(&creation->channel);
	for (size_t i = 0; i < ARRAY_LEN(creation->session.streams); i++)
		close_fd(&creation->session.streams[i]);
	return result < 0 ? undo(creation, result) : 0;
}

int command_create(const struct invocation *call, struct error *err)
{
	CLEANUP(free_creation) struct creation creation = { 0 };

	return create(call, &creation, err);
}

static int wait_in_foreground(pid_t stand_in, const sigset_t *signals)
{
	siginfo_t state = { 0 };

	while (waitid(P_PID, stand_in, &state, WEXITED | WNOHANG | WNOWAIT) == 0 &&
	       state.si_pid == 0) {
		int number = sigwaitinfo(signals, NULL);

		if (number > 0 && number != SIGCHLD)
			kill(stand_in, number);
	}
	return spawn_wait(stand_in);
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

int command_run(const struct invocation *call, struct error *err)
{
	CLEANUP(free_creation)
	struct creation creation = { .foreground = !options_has(&call->own, "detach") };
	sigset_t signals;

	/* An interrupt during the boot waits for it, so that there is a container to clean up
	 * after. */
	session_signals(&signals);
	sigaddset(&signals, SIGCHLD);
	if (creation.foreground)
		sigprocmask(SIG_BLOCK, &signals, NULL);
	if (create(call, &creation, err) < 0)
		return -err->code;
	int interrupt = creation.foreground ? take_interrupt() : 0;
	if (interrupt)
		return undo(&creation, 128 + interrupt);
	if (container_ask(&creation.container, message_new("start"), err) < 0)
		return undo(&creation, -err->code);
	if (!creation.foreground)
		return EXIT_SUCCESS;

	if (creation.session.terminal >= 0 && !options_has(&call->own, "console-socket"))
		terminal_make_raw();
	int status = wait_in_foreground(creation.stand_in, &signals);
	terminal_restore();
	return container_destroy(&creation.container, err) ?: status;
}
