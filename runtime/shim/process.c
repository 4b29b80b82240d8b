#include "runtime/shim/process.h"

#include <signal.h>

#include "runtime/shim/attach.h"
#include "runtime/shim/background.h"
#include "runtime/shim/checkpoint/portable.h"
#include "runtime/shim/checkpoint/resume.h"
#include "runtime/shim/deadline.h"
#include "runtime/shim/grants.h"
#include "runtime/shim/net/denial.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/publish.h"
#include "runtime/shim/output.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/request.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

#define PIPE_SIZE (256 * KIB)

static LIST_HEAD(, process) processes;
static size_t exec_count;
static uint32_t last_id = WIRE_MAIN_PROCESS;
static bool main_awaits_client;

struct process *process_find(uint32_t id)
{
	struct process *process;

	LIST_FOREACH(process, &processes, entry)
		if (process->id == id)
			break;
	return process;
}

struct process *process_main(void)
{
	return process_find(WIRE_MAIN_PROCESS);
}

bool process_any_left(void)
{
	return !LIST_EMPTY(&processes);
}

static bool is_main(const struct process *process)
{
	return process->id == WIRE_MAIN_PROCESS;
}

static struct plan_process *description_of(struct process *process)
{
	return is_main(process) ? &sandbox.plan.process : &process->exec;
}

const char *process_main_status(void)
{
	const struct process *process = process_main();

	if (!process || process->state < PROCESS_CREATED ||
	    process->outcome.cause == CAUSE_FAILURE || resume_is_launching())
		return "creating";
	return process->state == PROCESS_CREATED ? "created"
	       : vmm_is_paused()                 ? "paused"
						 : "running";
}

const struct outcome *process_main_outcome(void)
{
	const struct process *process = process_main();

	return process && process->state == PROCESS_ENDED ? &process->outcome : NULL;
}

static void destroy(struct process *process)
{
	for (int fd = 0; fd < 3; fd++) {
		link_fd_close(&process->streams[fd].end);
		close_fd(&process->streams[fd].pipe);
	}
	if (process->client)
		process->client->process = NULL;
	record_cancel(&process->record);
	loop_cancel(&process->deadline);
	background_note_end(process, NULL);
	exec_count -= !is_main(process);
	plan_process_free(&process->exec);
	LIST_REMOVE(process, entry);
	free(process);
}

static void on_flows_drained(void)
{
	if (process_main_outcome())
		sandbox_stop(*process_main_outcome());
}

/* A status of its own would tell the client that it has had all the output. */
static struct outcome outcome_for_client(const struct process *process)
{
	const struct outcome *outcome = is_main(process) ? &sandbox.outcome : &process->outcome;
	struct error err;

	if (outcome->cause != CAUSE_EXIT || !(process->streams[STDOUT_FILENO].end.stream.cut ||
					      process->streams[STDERR_FILENO].end.stream.cut))
		return *outcome;
	error_set(
		&err, EIO,
		"the command exited with %d, but the sandbox ended before all its output was read",
		outcome->code);
	return outcome_failure(&err);
}

/* A process is over once it has ended and all its output has been passed on. */
static void settle(struct process *process)
{
	if (process->state != PROCESS_ENDED ||
	    link_fd_is_open(&process->streams[STDOUT_FILENO].end) ||
	    link_fd_is_open(&process->streams[STDERR_FILENO].end))
		return;
	/* Its client hears last, so that nothing is left of the sandbox when it returns. */
	if (is_main(process) && sandbox.phase != PHASE_ENDED) {
		flow_drain(on_flows_drained);
		return;
	}

	const struct outcome outcome = outcome_for_client(process);
	background_note_end(process, &outcome);
	if (process->client) {
		json_object *message = message_new("exit");

		outcome_describe(&outcome, message);
		if (is_main(process))
			sandbox_describe_start(message);
		peer_send(process->client, message, NULL, 0);
	}
	destroy(process);
}

static void end(struct process *process, struct outcome outcome)
{
	process->state = PROCESS_ENDED;
	process->outcome = deadline_judge(process, outcome);
	record_cancel(&process->record);
	link_fd_close(&process->streams[STDIN_FILENO].end);
	settle(process);
}

void process_settle_all(void)
{
	/* The main process's word about itself says nothing of how the others ended. */
	struct outcome outcome =
		sandbox.outcome.from_guest ? outcome_imposed(CAUSE_KILLED) : sandbox.outcome;

	for (struct process *process = LIST_FIRST(&processes), *next; process; process = next) {
		next = LIST_NEXT(process, entry);
		end(process, process->state == PROCESS_ENDED ? process->outcome : outcome);
	}
}

static void on_stream_done(struct link_fd *stream_end)
{
	settle(container_of(stream_end, struct process_stream, end)->process);
}

static void on_main_output(struct link_fd *stream_end, const void *data, size_t size)
{
	const struct process_stream *stream = container_of(stream_end, struct process_stream, end);

	output_add((uint32_t)(stream - stream->process->streams), data, size);
}

static struct process *add(uint32_t id)
{
	struct process *process = xcalloc(1, sizeof *process);

	process->id = id;
	for (int fd = 0; fd < 3; fd++)
		process->streams[fd] =
			(struct process_stream){ { .done = on_stream_done }, process, -1 };
	exec_count += !is_main(process);
	LIST_INSERT_HEAD(&processes, process, entry);
	return process;
}

static void open_streams(struct process *process)
{
	if (is_main(process) && !process->client)
		attach_expect_visitors(process);
	for (int fd = 0; fd < 3; fd++) {
		struct process_stream *stream = &process->streams[fd];

		if (link_fd_is_open(&stream->end))
			continue;
		/* An engine keeps its own log. */
		if (is_main(process) && sandbox.plan.image)
			stream->end.written = on_main_output;
		else if (process->background)
			stream->end.written = background_note_output;
		link_fd_open(&sandbox.link, &stream->end, wire_stdio_stream(process->id, fd),
			     fd == STDIN_FILENO ? LINK_SEND : LINK_RECEIVE, take_fd(&stream->pipe));
	}
}

static void create(struct process *process)
{
	process->state = PROCESS_CREATING;
	request_send(process->id, description_of(process),
		     process->deadline.active || process->background ? WIRE_TREE : 0);
	open_streams(process);
}

void process_add_main(bool await_client)
{
	main_awaits_client = await_client;
	add(WIRE_MAIN_PROCESS);
}

void process_create_main(void)
{
	struct process *process = process_main();

	if (sandbox.phase > PHASE_UP || process->state != PROCESS_WAITING || main_awaits_client ||
	    !grants_ready())
		return;
	if (resume_is_loaded())
		resume_guest();
	else if (sandbox.phase == PHASE_UP && portable_ready())
		create(process);
}

bool process_main_runs(void)
{
	return sandbox.phase == PHASE_UP && sandbox.outcome.cause == CAUSE_UNKNOWN &&
	       process_main()->state == PROCESS_RUNNING;
}

uint32_t process_last_id(void)
{
	return last_id;
}

void process_end_execs(struct outcome outcome)
{
	for (struct process *process = LIST_FIRST(&processes), *next; process; process = next) {
		next = LIST_NEXT(process, entry);
		if (!is_main(process) && process->state != PROCESS_ENDED)
			end(process, outcome);
	}
}

void process_note_resumed(void)
{
	const struct process *process = process_main();

	if (process && process->client)
		peer_send(process->client, message_new("created"), NULL, 0);
}

void process_resume_main(uint32_t last)
{
	struct process *process = process_main();

	last_id = MAX(last_id, last);
	process->state = PROCESS_RUNNING;
	open_streams(process);
}

static int attach(struct process *process, struct peer *client, struct error *err)
{
	int theirs[3] = { -1, -1, -1 };

	for (int fd = 0; fd < 3; fd++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) < 0) {
			close_fd(&theirs[0]);
			close_fd(&theirs[1]);
			return error_sys(err, "cannot create a pipe");
		}
		fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
		close_fd(&process->streams[fd].pipe);
		process->streams[fd].pipe = ends[fd != STDIN_FILENO];
		theirs[fd] = ends[fd == STDIN_FILENO];
	}
	process->client = client;
	client->process = process;

	json_object *message = message_new("attached");
	json_set_string(message, "name", sandbox.plan.name);
	peer_send(client, message, theirs, ARRAY_LEN(theirs));
	denial_forget();
	if (is_main(process))
		publish_announce();
	return 0;
}

int process_attach_main(struct peer *client, struct error *err)
{
	struct process *process = process_main();

	if (sandbox.phase >= PHASE_STOPPING && sandbox.outcome.cause == CAUSE_FAILURE) {
		*err = sandbox.outcome.error;
		return -err->code;
	}
	if (!process)
		return error_set(err, ESRCH, "the sandbox is not running");
	if (!main_awaits_client) {
		if (attach_make_way(process, err) < 0 || attach(process, client, err) < 0)
			return -err->code;
		attach_welcome(process, client);
		return 0;
	}
	if (attach(process, client, err) < 0) {
		sandbox_stop(outcome_failure(err));
		return -err->code;
	}
	main_awaits_client = false;
	process_create_main();
	return 0;
}

static void on_exec_recorded(struct record *record, const struct error *err)
{
	struct process *process = container_of(record, struct process, record);
	struct error busy;

	/* Queuing more would look like a guest that has stopped reading, and end the sandbox. */
	if (!err && sandbox.link.out.length > WIRE_MAX_REQUEST) {
		error_set(&busy, EAGAIN, "the guest has yet to take in the execs before this one");
		err = &busy;
	}
	if (err)
		end(process, outcome_failure(err));
	else if (sandbox.phase == PHASE_UP)
		create(process);
}

static int take_on(struct process *process, struct peer *client, json_object *request,
		   struct error *err)
{
	const bool detach = json_get_bool(request, "detach");

	if (plan_process_from_json(json_get(request, "process"), &process->exec, err) < 0)
		return -err->code;

	autojson json_object *observed = plan_process_summary(&process->exec);
	if ((detach ? background_add(process, observed, err) : attach(process, client, err)) < 0)
		return -err->code;
	process->client = client;
	client->process = process;
	deadline_set(process, MAX(json_get_int(request, "timeout_ms", 0), 0));
	json_set(observed, "by",
		 json_object_get(json_get(request, "by")) ?: channel_peer(client->channel.fd));
	record_before(&process->record, "exec", take(observed), on_exec_recorded);
	return 0;
}

int process_exec(struct peer *client, json_object *request, struct error *err)
{
	const struct process *main = process_main();

	if (sandbox.plan.sealed) {
		error_set(err, EPERM, "the sandbox is sealed, so it refuses exec");
		return error_hint(
			err, "%s",
			sandbox.plan.engine.id
				? "the node policy or the annotation dev.sandboxd.sealed says so"
				: "for one that accepts exec, use: sandboxctl create");
	}
	if (vmm_is_paused())
		return error_set(err, EBUSY, "cannot exec in a paused container");
	if (sandbox.phase != PHASE_UP ||
	    (main->state != PROCESS_CREATED && main->state != PROCESS_RUNNING))
		return error_set(err, ESRCH, "the sandbox is not running");
	if (exec_count >= PROCESS_MAX_EXECS || last_id >= WIRE_MAX_PROCESS)
		return error_set(err, EAGAIN, "the sandbox is at its limit of %d execs at once",
				 PROCESS_MAX_EXECS);

	struct process *process = add(++last_id);
	if (take_on(process, client, request, err) == 0)
		return 0;
	destroy(process);
	return -err->code;
}

void process_lose_client(struct process *process)
{
	if (process->takes_visitors) {
		attach_release(process);
		return;
	}
	process->client = NULL;
	for (int fd = 0; fd < 3; fd++)
		link_stream_abort(&process->streams[fd].end.stream);

	if (is_main(process))
		sandbox_kill(outcome_imposed(CAUSE_KILLED));
	else if (process->state == PROCESS_WAITING)
		destroy(process);
	else
		process_signal(process, (struct wire_signal){ SIGKILL, .to_all = 1 });
}

int process_start(struct process *process, struct error *err)
{
	if (!process || process->state != PROCESS_CREATED)
		return error_set(err, EBUSY, "only a container that is created can be started");
	process->state = PROCESS_RUNNING;
	/* An engine may add interfaces between create and start. */
	if (is_main(process))
		engine_mirror();
	link_send(&sandbox.link, WIRE_START, process->id, NULL, 0);
	if (is_main(process))
		sandbox_announce();
	return 0;
}

bool process_signal(struct process *process, struct wire_signal signal)
{
	if (!process || process->state < PROCESS_CREATING || process->state > PROCESS_RUNNING)
		return false;
	link_send(&sandbox.link, WIRE_SIGNAL, process->id, &signal, sizeof signal);
	return true;
}

void process_abandon(struct process *process, int signal)
{
	end(process, outcome_interrupted(signal));
}

void process_resize(struct process *process, struct wire_size size)
{
	if (process->state == PROCESS_WAITING)
		description_of(process)->size = size;
	else
		link_send(&sandbox.link, WIRE_RESIZE, process->id, &size, sizeof size);
}

void process_note_created(struct process *process, struct wire_created report)
{
	struct error err;

	if (is_main(process)) {
		sandbox_note_booted();
		portable_note_created(report.failed_step == WIRE_STEP_NONE);
	}
	if (report.failed_step != WIRE_STEP_NONE) {
		end(process,
		    outcome_of_failed_start(report, &sandbox.plan, description_of(process)));
		return;
	}

	process->state = PROCESS_CREATED;
	if (process->client)
		peer_send(process->client, message_new("created"), NULL, 0);
	if (is_main(process) && sandbox.plan.engine.id)
		sandbox_announce();
	else if (is_main(process) || process->client)
		process_start(process, &err);
	if (process->background && process->client)
		background_note_created(process);
}

void process_note_exited(struct process *process, struct wire_exited report)
{
	if (is_main(process))
		sandbox.workspace_untouched = report.workspace_untouched;
	end(process, outcome_of_exit(report));
}
