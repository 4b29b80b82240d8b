#include "daemon/sandbox/call.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#define MOST_EARLY 100

int call_open(struct call *call, int input, int client, struct error *err)
{
	int ends[2] = { -1, -1 };
	const int result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0
				   ? error_sys(err, "cannot start a session")
				   : ends[1];

	*call = (struct call){ .channel.fd = ends[0],
			       .streams = { -1, -1, -1 },
			       .input = input,
			       .client = client,
			       .early = json_object_new_array() };
	return result;
}

void call_close(struct call *call)
{
	for (size_t i = 0; i < ARRAY_LEN(call->streams); i++)
		close_fd(&call->streams[i]);
	close_fd(&call->input);
	channel_close(&call->channel);
	json_free(&call->early);
	json_free(&call->exit);
}

static void note(struct call *call, struct message *message)
{
	if (streq(message->op, "exit"))
		call->exit = call->exit ?: json_object_get(message->body);
	if (!streq(message->op, "attached") || message->fd_count != ARRAY_LEN(call->streams))
		return;
	for (size_t i = 0; i < ARRAY_LEN(call->streams); i++)
		call->streams[i] = take_fd(&message->fds[i]);
	json_object_object_del(message->body, "fds");
	file_set_blocking(call->streams[STDIN_FILENO], false);
}

/* A process need not read all of its input. */
static void feed(struct call *call)
{
	const ssize_t count = call->input < 0 ? 0
					      : sendfile(call->streams[STDIN_FILENO], call->input,
							 &call->fed, MIB);

	if (count == 0 || (count < 0 && errno != EAGAIN))
		close_fd(&call->streams[STDIN_FILENO]);
}

int call_next(struct call *call, int fd, struct message *message, struct error *err)
{
	for (;;) {
		struct pollfd fds[] = { { call->client },
					{ fd, POLLIN },
					{ call->exit ? -1 : call->channel.fd, POLLIN },
					{ call->streams[STDIN_FILENO], POLLOUT } };
		const int found = channel_next(&call->channel, message);

		if (found > 0) {
			note(call, message);
			return 1;
		}
		if (found == 0 && poll(fds, ARRAY_LEN(fds), -1) < 0)
			continue;
		if (fds[0].revents)
			return error_set(err, ECANCELED, "the client has gone");
		if (fds[1].revents)
			return 0;
		if (found < 0 || (fds[2].revents && channel_wait(&call->channel, err) < 0))
			return error_set(err, ESRCH, "the sandbox has ended");
		if (fds[3].revents)
			feed(call);
	}
}

int call_await(struct call *call, const char *op, struct message *message, struct error *err)
{
	while (!call->exit) {
		if (call_next(call, -1, message, err) < 0 || message_error(message->body, err) < 0)
			return -err->code;
		if (streq(message->op, op))
			return 0;
		if (!call->exit && !streq(message->op, "progress") &&
		    json_length(call->early) < MOST_EARLY)
			json_object_array_add(call->early, json_object_get(message->body));
	}
	return message_error(call->exit, err);
}

int call_make_input(const void *data, size_t size, struct error *err)
{
	autoclose int fd = memfd_create("input", MFD_CLOEXEC);

	if (fd < 0 || file_write_all(fd, data, size) < 0)
		return error_sys(err, "cannot hold the input");
	return take_fd(&fd);
}
