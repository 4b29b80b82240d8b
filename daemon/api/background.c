/* Routes about execs in the background. The shim keeps them, and we ask it. */
#include <limits.h>
#include <poll.h>
#include <signal.h>

#include "common/units.h"
#include "daemon/api/exec.h"
#include "daemon/api/logs.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/call.h"
#include "daemon/sandbox/shim.h"

/* The descriptors that come with the description of one. */
enum {
	FD_LOG,
	FD_ENDED,
	FD_COUNT
};

struct start {
	struct work work;
	struct request *request;
	struct call call;
	json_object *result;
};

static int await_start(struct work *work, struct error *err)
{
	struct start *start = container_of(work, struct start, work);
	automessage struct message reply = { 0 };

	if (call_await(&start->call, "reply", &reply, err) < 0)
		return -err->code;
	if (start->call.exit)
		return error_set(err, ECANCELED, "the exec ended before it had started (%s)",
				 json_get_string(start->call.exit, "cause", "unknown"));
	start->result = json_object_get(json_get(reply.body, "result"));
	return 0;
}

static void on_started(struct work *work, const struct error *err)
{
	autofree struct start *start = container_of(work, struct start, work);

	if (err)
		request_fail(start->request, err);
	else
		request_reply(start->request, 201, start->result);
	call_close(&start->call);
}

static int describe(const struct request *request, const struct sandbox *sandbox,
		    json_object **message, struct error *err)
{
	if (json_get_bool(request->body, "stdin") || json_get(request->body, "input"))
		return error_set(err, EINVAL, "an exec in the background has no standard input");
	return exec_describe(request, sandbox, request->body, message, err);
}

void api_start_exec(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	autojson json_object *message = NULL;
	struct error err;

	if (!sandbox)
		return;

	struct start *start = xcalloc(1, sizeof *start);
	start->request = request;
	autoclose int connection = call_open(&start->call, -1, request->fd, &err);
	if (connection < 0 || describe(request, sandbox, &message, &err) < 0) {
		on_started(&start->work, &err);
		return;
	}
	json_set_bool(message, "detach", true);
	shim_send(sandbox, take(message), (int[]){ take_fd(&connection) }, 1);
	worker_start(&start->work, await_start, on_started);
}

/* The request's context is the sandbox's folder. */
static int ask(const struct request *request, int signal, struct channel *channel,
	       struct message *reply, struct error *err)
{
	json_object *message = message_new("execs");

	json_set_string(message, "exec", request->item);
	json_set_int(message, "signal", signal);
	channel_close(channel);

	const int result = channel_call(request->context, message, channel, reply, err);
	if (result == -ESRCH)
		return error_set(err, ESRCH, "%s is not running", request->target);
	if (result == 0 && request->item && reply->fd_count != FD_COUNT)
		return error_set(err, EPROTO, "the shim sent no log");
	return result;
}

static int read_wait(const struct request *request, uint64_t *wait_ms, struct error *err)
{
	if (units_parse_duration(json_get_string(request->query, "wait", "0s"), wait_ms, err) < 0)
		return error_wrap(err, "wait");
	return 0;
}

static int inspect_after(const struct request *request, int signal, struct answer *answer,
			 struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message reply = { 0 };
	uint64_t wait_ms;

	if (read_wait(request, &wait_ms, err) < 0 ||
	    ask(request, signal, &channel, &reply, err) < 0)
		return -err->code;
	if (wait_ms > 0 && request->item && !json_get(json_get(reply.body, "result"), "exit")) {
		struct pollfd fds[] = { { reply.fds[FD_ENDED], POLLIN },
					{ channel.fd, POLLIN },
					{ request->fd } };

		TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), (int)MIN(wait_ms, INT_MAX)));
		if (ask(request, 0, &channel, &reply, err) < 0)
			return -err->code;
	}
	answer->json = json_object_get(json_get(reply.body, "result"));
	return 0;
}

static int inspect(const struct request *request, struct answer *answer, struct error *err)
{
	return inspect_after(request, 0, answer, err);
}

static int send_signal(const struct request *request, struct answer *answer, struct error *err)
{
	static const struct json_key keys[] = { { "signal", JSON_STRING }, { NULL } };
	const char *name = json_get_string(request->body, "signal", "KILL");
	const int signal = units_parse_signal(name);

	if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, err) < 0)
		return -err->code;
	if (signal <= 0)
		return error_set(err, EINVAL, "there is no signal \"%.40s\"", name);
	return inspect_after(request, signal, answer, err);
}

static int read_logs(const struct request *request, struct answer *answer, struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	automessage struct message reply = { 0 };

	return ask(request, 0, &channel, &reply, err)
		       ?: logs_answer(request, reply.fds[FD_LOG], answer, err);
}

static void answer_from_shim(struct request *request,
			     int (*produce)(const struct request *request, struct answer *answer,
					    struct error *err))
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (sandbox)
		request_answer_later(request, xstrdup(sandbox->folder), produce);
}

void api_inspect_execs(struct request *request)
{
	answer_from_shim(request, inspect);
}

void api_kill_exec(struct request *request)
{
	answer_from_shim(request, send_signal);
}

void api_read_exec_logs(struct request *request)
{
	answer_from_shim(request, read_logs);
}
