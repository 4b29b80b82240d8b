/*
 * `sandboxctl mcp`: one message to a line on standard input and output. Tools run in the order
 * asked, each in a child, so that cancelling one is ending that child and with it its connection.
 */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include "cli/ceilings.h"
#include "cli/command.h"
#include "cli/mcp/protocol.h"
#include "cli/mcp/tools.h"
#include "cli/pull.h"
#include "cli/request.h"
#include "common/loop.h"
#include "common/spawn.h"
#include "common/text.h"

#define LINE_LIMIT (16 * MIB)
#define MOST_CALLS 64
#define STEP (64 * KIB)
/* A child's exit status, once the sandbox has started. */
#define EXIT_READY 10

struct server {
	struct subject subject;
	struct buf input;
	size_t scanned;     /* bytes of the input known to hold no newline */
	bool skipping;      /* the rest of a line that is too long */
	json_object *calls; /* the first is the child's, if there is one */
	pid_t child;
	int from_child;
	struct buf response;
	bool closed;
};

static bool write_message(int fd, json_object *message)
{
	autofree char *clean = text_to_utf8_json(json_text(message));
	autofree char *line = xasprintf("%s\n", clean);

	json_object_put(message);
	return file_write_all(fd, line, strlen(line)) == 0;
}

/* Takes over the response. */
static void respond(struct server *server, json_object *response)
{
	server->closed |= !write_message(STDOUT_FILENO, response);
}

_Noreturn static void be_child(struct subject *subject, json_object *call, int output)
{
	json_object *params = json_get(call, "params");
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(STDERR_FILENO, STDOUT_FILENO);

	json_object *result = tools_call(subject, json_get_string(params, "name", ""),
					 json_get(params, "arguments"));
	write_message(output, protocol_result(call, result));
	_exit(subject->ready ? EXIT_READY : EXIT_SUCCESS);
}

static void start_next(struct server *server)
{
	while (server->child <= 0 && json_length(server->calls) > 0) {
		json_object *call = json_object_array_get_idx(server->calls, 0);
		int ends[2] = { -1, -1 };

		server->subject.wanted = true;
		server->child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
		if (server->child == 0)
			be_child(&server->subject, call, ends[1]);
		close_fd(&ends[1]);
		server->from_child = ends[0];
		if (server->child > 0)
			return;
		close_fd(&server->from_child);
		respond(server, protocol_error(call, PROTOCOL_INTERNAL, "cannot start a process"));
		json_object_array_del_idx(server->calls, 0, 1);
	}
}

static void reap(struct server *server)
{
	server->subject.ready |= spawn_wait(server->child) == EXIT_READY;
	server->child = 0;
	close_fd(&server->from_child);
	buf_free(&server->response);
	json_object_array_del_idx(server->calls, 0, 1);
}

static void hear_child(struct server *server)
{
	struct buf *response = &server->response;
	const ssize_t count = read(server->from_child, buf_reserve(response, STEP), STEP);

	if (count > 0) {
		buf_commit(response, count);
		return;
	}
	if (response->length > 0 && response->data[response->length - 1] == '\n')
		server->closed |=
			file_write_all(STDOUT_FILENO, response->data, response->length) < 0;
	else
		respond(server, protocol_error(json_object_array_get_idx(server->calls, 0),
					       PROTOCOL_INTERNAL, "the tool's process died"));
	reap(server);
}

static void cancel(struct server *server, size_t index)
{
	if (index == 0 && server->child > 0) {
		kill(server->child, SIGKILL);
		reap(server);
	} else {
		json_object_array_del_idx(server->calls, index, 1);
	}
}

static void take_line(struct server *server, const char *line, size_t length)
{
	const struct protocol_step step = protocol_read(&server->subject, line, length);

	if (step.response)
		respond(server, step.response);
	if (step.call && json_length(server->calls) >= MOST_CALLS)
		respond(server, protocol_error(step.call, PROTOCOL_INTERNAL,
					       "too many calls are waiting; ask again later"));
	else if (step.call)
		json_object_array_add(server->calls, json_object_get(step.call));
	for (size_t i = json_length(server->calls); step.cancelled && i-- > 0;)
		if (json_object_equal(json_get(json_object_array_get_idx(server->calls, i), "id"),
				      step.cancelled))
			cancel(server, i);
	json_object_put(step.call);
	json_object_put(step.cancelled);
}

static void hear_client(struct server *server)
{
	struct buf *input = &server->input;
	const ssize_t count = read(STDIN_FILENO, buf_reserve(input, STEP), STEP);

	server->closed |= count == 0 || (count < 0 && errno != EAGAIN);
	buf_commit(input, MAX(count, 0));
	for (const char *end; (end = memchr(input->data + server->scanned, '\n',
					    input->length - server->scanned));) {
		const size_t length = end - input->data;

		if (!server->skipping && strspn(input->data, " \t\r") < length)
			take_line(server, input->data, length);
		buf_drop(input, length + 1);
		server->scanned = 0;
		server->skipping = false;
	}
	if (!server->skipping && input->length > LINE_LIMIT) {
		respond(server, protocol_error(NULL, PROTOCOL_BAD_REQUEST,
					       "the message is over the limit of 16 MiB"));
		server->skipping = true;
	}
	if (server->skipping)
		buf_drop(input, input->length);
	server->scanned = input->length;
}

static void serve(struct server *server, int signals)
{
	uint64_t renewed = loop_now();

	while (!server->closed) {
		const int interval = subject_renewal_ms(&server->subject);
		struct pollfd fds[] = { { server->from_child, POLLIN },
					{ STDIN_FILENO, POLLIN },
					{ signals, POLLIN } };

		poll(fds, ARRAY_LEN(fds), interval < 0 ? -1 : interval / 2);
		if (fds[0].revents)
			hear_child(server);
		if (fds[1].revents)
			hear_client(server);
		server->closed |= fds[2].revents != 0;
		if (interval >= 0 && loop_now() - renewed >= (uint64_t)interval) {
			subject_renew(&server->subject);
			renewed = loop_now();
		}
		if (!server->closed)
			start_next(server);
	}
	if (server->child > 0)
		cancel(server, 0);
}

static int run(const struct options *options, struct error *err)
{
	CLEANUP(subject_close) struct subject subject = { 0 };
	sigset_t ending;

	if (subject_read(options, &subject, err) < 0)
		return -err->code;
	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGINT);
	sigaddset(&ending, SIGHUP);
	sigprocmask(SIG_BLOCK, &ending, NULL);

	autoclose int signals = signalfd(-1, &ending, SFD_CLOEXEC);
	if (signals < 0)
		return error_sys(err, "cannot watch for signals");

	struct server server = { subject, .calls = json_object_new_array(), .from_child = -1 };
	serve(&server, signals);
	subject = server.subject;
	buf_free(&server.input);
	json_object_put(server.calls);
	return EXIT_SUCCESS;
}

static const struct option_spec mcp_options[] = {
	{ "sandbox", 0, "NAME", "Serve a sandbox that is up, and leave it so" },
	{ NULL },
};

const struct command command_mcp = {
	.name = "mcp",
	.arguments = "[IMAGE]",
	.summary = "Give an AI agent a sandbox, as a Model Context Protocol server",
	.details =
		"It speaks on standard input and output, and offers tools to run commands, read "
		"and "
		"write files, see the diff, checkpoint and roll back. These options fix what the "
		"sandbox may reach. No tool can widen that, or apply the changes.\n"
		"The sandbox starts with the first call. At the end it is removed, unless it has a "
		"--name or changes in its workspace.",
	.examples = "  sandboxctl mcp --name agent --workspace . --allow pypi py\n"
		    "  sandboxctl mcp --sandbox dev\n",
	.options = { mcp_options, process_options, grant_options, policy_options, ceiling_options,
		     launch_options, pull_options, wait_option },
	.most_args = 1,
	.run = run,
};
