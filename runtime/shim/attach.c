#include "runtime/shim/attach.h"

#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"

void attach_expect_visitors(struct process *process)
{
	process->takes_visitors = true;
	for (int fd = 0; fd < 3; fd++)
		process->streams[fd].end.outlasts_fd =
			fd != STDIN_FILENO || sandbox.plan.process.has_stdin;
}

static void record_client(const char *kind, const struct peer *client)
{
	json_object *observed = json_object_new_object();

	json_set(observed, "by", channel_peer(client->channel.fd));
	record_after(kind, observed);
}

/* The pipe of its input stays, since it may still hold what was typed last. */
void attach_release(struct process *process)
{
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		link_fd_replace(&process->streams[fd].end, -1);
	if (process->client)
		take(process->client)->process = NULL;
}

static void send_off(struct process *process, const char *reason)
{
	struct peer *client = process->client;
	json_object *message = message_new("detached");

	attach_release(process);
	json_set_string(message, "reason", reason);
	peer_send(client, message, NULL, 0);
}

int attach_make_way(struct process *process, struct error *err)
{
	if (process->state != PROCESS_RUNNING)
		return error_set(err, ESRCH, "the sandbox is not running");
	if (!process->takes_visitors) {
		error_set(err, EBUSY, "%s has the streams of %s",
			  sandbox.plan.engine.id ? "its engine" : "the command that started it",
			  sandbox.plan.name);
		return sandbox.plan.engine.id
			       ? error_hint(err, "use the engine's own attach")
			       : error_hint(err, "to watch its output: sandboxctl logs -f %s",
					    sandbox.plan.name);
	}
	if (process->client)
		send_off(process, "displaced");
	return 0;
}

void attach_welcome(struct process *process, struct peer *client)
{
	for (int fd = 0; fd < 3; fd++)
		link_fd_replace(&process->streams[fd].end, take_fd(&process->streams[fd].pipe));
	record_client("attach", client);
}

int attach_op_detach(struct peer *peer, struct message *message UNUSED, struct error *err)
{
	struct process *process = peer->process;

	if (!process || process != process_main() || sandbox.plan.engine.id)
		return error_set(err, EINVAL, "only the client of a main process can detach");
	if (!process->takes_visitors)
		record_client("detach", peer);
	attach_expect_visitors(process);
	send_off(process, "asked");
	return 0;
}

/* A visitor's pipe ends when it dies too, so the end of the input has to be said. */
int attach_op_end_input(struct peer *peer, struct message *message UNUSED, struct error *err UNUSED)
{
	if (peer->process) {
		struct link_fd *input = &peer->process->streams[STDIN_FILENO].end;

		input->outlasts_fd = false;
		link_stream_wake(&input->stream, LINK_SEND);
	}
	return 0;
}
