/* Routes that run a process and give its output: in a session, or through sandbox-relay as JSON. */
#include "daemon/api/exec.h"

#include <inttypes.h>

#include "common/base64.h"
#include "common/home.h"
#include "common/relay.h"
#include "common/session.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "common/units.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/call.h"
#include "daemon/sandbox/launch.h"
#include "daemon/sandbox/shim.h"

#define USUAL_OUTPUT "1M"
#define MOST_OUTPUT (16 * MIB)

struct relayed {
	struct work work;
	struct request *request;
	struct call call;
	bool base64;
	uint64_t limit; /* as sandbox-relay takes it */
	uid_t uid;
	int reply;
};

static int take_timeout(json_object *process, uint64_t *timeout_ms, struct error *err)
{
	static const struct json_key keys[] = { { "timeout", JSON_STRING }, { NULL } };
	const char *text = json_get_string(process, "timeout", NULL);

	if (json_check_keys(process, keys, JSON_IGNORE_UNKNOWN, err) < 0)
		return error_hint(err, "give a time with its unit, such as \"30s\"");
	if (text && units_parse_duration(text, timeout_ms, err) < 0)
		return error_wrap(err, "timeout");
	if (text && *timeout_ms == 0)
		return error_set(err, EINVAL, "timeout: it must be above zero");
	if (process)
		json_object_object_del(process, "timeout");
	return 0;
}

int exec_describe(const struct request *request, const struct sandbox *sandbox,
		  json_object *process, json_object **message, struct error *err)
{
	CLEANUP(plan_process_free) struct plan_process parsed = { 0 };
	uint64_t timeout_ms = 0;

	if (sandbox_check_running(sandbox, err) < 0 ||
	    take_timeout(process, &timeout_ms, err) < 0 ||
	    plan_process_from_json(process, &parsed, err) < 0 ||
	    plan_complete_exec(&sandbox->plan, &parsed, err) < 0)
		return -err->code;
	*message = message_new("session");
	json_set(*message, "process", plan_process_to_json(&parsed));
	json_set_int(*message, "timeout_ms", (int64_t)timeout_ms);
	json_set(*message, "by", request_peer(request));
	return 0;
}

static void destroy(struct work *work, const struct error *err UNUSED)
{
	autofree struct relayed *relayed = container_of(work, struct relayed, work);

	call_close(&relayed->call);
	close_fd(&relayed->reply);
}

static pid_t start_relay(struct relayed *relayed, int *messages, struct error *err)
{
	autoclose int output = take_fd(&relayed->call.streams[STDOUT_FILENO]);
	autoclose int errors = take_fd(&relayed->call.streams[STDERR_FILENO]);
	autofree char *program = home_installed("lib/sandboxd/sandbox-relay");
	autostrv char **args = NULL;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot start %s", program);

	autoclose int theirs = ends[0];
	const int fds[RELAY_FD_COUNT] = { theirs, relayed->reply, STDERR_FILENO, output, errors };
	*messages = ends[1];
	strv_add(&args, program);
	strv_addf(&args, "%u", relayed->uid);
	strv_add(&args, relayed->base64 ? "base64" : "text");
	strv_addf(&args, "%" PRIu64, relayed->limit);
	return spawn_program(args, fds, RELAY_FD_COUNT, err);
}

static bool tell(int relay, json_object *message)
{
	autofree char *line = xasprintf("%s\n", json_text(message));

	return file_write_all(relay, line, strlen(line)) == 0;
}

static void pass_messages(struct call *call, int relay)
{
	automessage struct message message = { 0 };
	struct error err;
	bool heard = true;

	JSON_FOREACH(early, call->early)
		heard &= tell(relay, early.value);
	while (heard && !call->exit) {
		if (call_next(call, -1, &message, &err) == -ECANCELED)
			return;
		if (message.body && streq(message.op, "notice"))
			heard = tell(relay, message.body);
		if (message.body)
			continue;
		error_set(&err, EIO, "the sandbox's shim died, and the sandbox with it");
		call->exit = message_new("exit");
		json_set_string(call->exit, "cause", "failure");
		json_set_int(call->exit, "code", EXIT_OURS);
		json_set_string(call->exit, "reported_by", "host");
		json_set(call->exit, "error", json_from_error(&err));
	}
	if (heard)
		tell(relay, call->exit);
}

static int run_relay(struct work *work, struct error *err)
{
	struct relayed *relayed = container_of(work, struct relayed, work);
	autoclose int messages = -1;
	const pid_t pid = start_relay(relayed, &messages, err);

	if (pid < 0) {
		error_print(err);
		return pid;
	}
	pass_messages(&relayed->call, messages);
	close_fd(&messages);
	channel_close(&relayed->call.channel);
	if (spawn_wait(pid) == 0)
		request_finish_stream(relayed->reply);
	return 0;
}

static void on_started(struct work *work, const struct error *err)
{
	struct relayed *relayed = container_of(work, struct relayed, work);

	if (err)
		request_fail(relayed->request, err);
	else
		relayed->reply = request_reply_stream(
			relayed->request, relayed->limit ? "application/json" : REQUEST_JSON_LINES);
	relayed->call.client = relayed->reply;
	if (relayed->reply < 0)
		destroy(work, NULL);
	else
		worker_start(work, run_relay, destroy);
}

/* Until the process is there, a failure can still have a status of its own. */
static int await_start(struct work *work, struct error *err)
{
	automessage struct message message = { 0 };

	return call_await(&container_of(work, struct relayed, work)->call, "created", &message,
			  err);
}

static int read_query(const struct request *request, struct relayed *relayed, struct error *err)
{
	const char *encoding = json_get_string(request->query, "encoding", "text");

	relayed->base64 = streq(encoding, "base64");
	if (!relayed->base64 && !streq(encoding, "text"))
		return error_set(err, EINVAL, "\"encoding\" takes text or base64");
	if (request_flag(request, "stream"))
		return json_get(request->query, "max_output")
			       ? error_set(err, EINVAL, "a stream takes no \"max_output\"")
			       : 0;
	if (units_parse_size(json_get_string(request->query, "max_output", USUAL_OUTPUT),
			     &relayed->limit, err) < 0)
		return error_wrap(err, "max_output");
	if (relayed->limit > 0 && relayed->limit <= MOST_OUTPUT)
		return 0;
	error_set(err, EINVAL, "\"max_output\" must be from 1B to %s",
		  units_size(MOST_OUTPUT).text);
	return error_hint(err, "for more, ask for a stream: ?stream=1");
}

static int take_input(json_object *process, bool base64, int *input, struct error *err)
{
	json_object *given = json_get(process, "input");
	autobuf struct buf decoded = { 0 };

	if (given && !json_object_is_type(given, json_type_string))
		return error_set(err, EINVAL, "\"input\" must be a string");
	if (given) {
		const char *text = json_object_get_string(given);
		const size_t length = json_object_get_string_len(given);

		if (base64 && !base64_decode(text, length, &decoded))
			return error_set(err, EINVAL, "\"input\" is not base64");
		*input = call_make_input(base64 ? decoded.data : text,
					 base64 ? decoded.length : length, err);
		if (*input < 0)
			return *input;
		json_set_bool(process, "stdin", true);
	}
	if (json_object_is_type(process, json_type_object))
		json_object_object_del(process, "input");
	return 0;
}

/* Gives the session's other end in `connection`. If it fails, it answers the request. */
static struct relayed *begin(struct request *request, json_object *process, int *connection)
{
	autofree struct relayed *relayed = xcalloc(1, sizeof *relayed);
	struct error err;
	int input = -1;

	*relayed = (struct relayed){ .request = request, .reply = -1 };
	if (read_query(request, relayed, &err) == 0 &&
	    take_input(process, relayed->base64, &input, &err) == 0) {
		*connection = call_open(&relayed->call, input, request->fd, &err);
		if (*connection >= 0)
			return take(relayed);
		call_close(&relayed->call);
	}
	request_fail(request, &err);
	return NULL;
}

void api_exec(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	struct relayed *relayed = NULL;
	autoclose int connection = -1;
	json_object *message = NULL;
	struct error err;

	if (!sandbox ||
	    (!request->session && !(relayed = begin(request, request->body, &connection))))
		return;
	if (exec_describe(request, sandbox, request->body, &message, &err) < 0) {
		request_fail(request, &err);
		if (relayed)
			destroy(&relayed->work, NULL);
		return;
	}
	shim_send(sandbox, message,
		  (int[]){ relayed ? take_fd(&connection) : request_take_connection(request) }, 1);
	if (relayed) {
		relayed->uid = sandbox_uid(sandbox->id);
		worker_start(&relayed->work, await_start, on_started);
	}
}

static void on_run_started(struct work *work, const struct error *err)
{
	struct relayed *relayed = container_of(work, struct relayed, work);
	const struct sandbox *sandbox = NULL;

	JSON_FOREACH(early, relayed->call.early)
		sandbox = sandbox ?: sandbox_find(json_get_string(early.value, "name", "/"));
	/* One that has gone already has no jail left to share a uid with. */
	relayed->uid = sandbox_uid(sandbox ? sandbox->id : "0");
	on_started(work, err);
}

void api_run(struct request *request)
{
	struct error err;
	int connection;

	if (json_get(json_get(request->body, "process"), "timeout")) {
		error_set(&err, EINVAL, "the process of a run takes no \"timeout\"");
		error_hint(&err, "give it in \"policy\", where it limits the whole sandbox");
		request_fail(request, &err);
		return;
	}
	if (api_pull_first(request, api_run))
		return;
	if (request->session) {
		launch_new(request, LAUNCH_ATTACHED);
		return;
	}

	struct relayed *relayed = begin(request, json_get(request->body, "process"), &connection);
	if (!relayed)
		return;

	struct request *launch = request_inner_session(request, connection);
	launch->body = take(request->body);
	json_copy(launch->query, request->query, "wait");
	launch_new(launch, LAUNCH_ATTACHED);
	worker_start(&relayed->work, await_start, on_run_started);
}
