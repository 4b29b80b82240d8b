#include "common/channel.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/home.h"

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(CHANNEL_MAX_FDS * sizeof(int))];
};

void message_free(struct message *message)
{
	json_free(&message->body);
	while (message->fd_count > 0)
		close_fd(&message->fds[--message->fd_count]);
}

json_object *message_new(const char *op)
{
	json_object *body = json_object_new_object();

	json_set_string(body, "op", op);
	return body;
}

json_object *message_reply(int64_t id, const struct error *err)
{
	json_object *body = message_new("reply");

	json_set_int(body, "id", id);
	json_set(body, "error", err ? json_from_error(err) : NULL);
	return body;
}

int message_error(json_object *body, struct error *err)
{
	return json_get(body, "error") ? json_to_error(json_get(body, "error"), err) : 0;
}

static void close_queued(struct buf *fds, size_t count)
{
	for (int fd; count > 0; count--) {
		memcpy(&fd, fds->data, sizeof fd);
		buf_drop(fds, sizeof fd);
		close(fd);
	}
}

void channel_close(struct channel *channel)
{
	close_fd(&channel->fd);
	buf_free(&channel->in);
	buf_free(&channel->out);
	file_close_all(&channel->fds_in);
	file_close_all(&channel->fds_out);
}

void channel_queue(struct channel *channel, json_object *body, const int *fds, size_t count)
{
	if (count > 0)
		json_set_int(body, "fds", (int64_t)count);
	buf_add_text(&channel->out, json_text(body));
	buf_add_text(&channel->out, "\n");
	buf_add(&channel->fds_out, fds, count * sizeof(int));
	json_object_put(body);
}

/* Descriptors go out as early as they can, so they always arrive before their message ends. */
int channel_flush(struct channel *channel)
{
	while (channel->out.length > 0) {
		size_t size = MIN(channel->fds_out.length, CHANNEL_MAX_FDS * sizeof(int));
		struct iovec data = { channel->out.data,
				      size < channel->fds_out.length ? 1 : channel->out.length };
		struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
		union control control = { .space = { 0 } };

		if (size > 0) {
			control.header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS };
			memcpy(control.space + CMSG_LEN(0), channel->fds_out.data, size);
			header.msg_control = &control;
			header.msg_controllen = CMSG_SPACE(size);
		}
		ssize_t count = sendmsg(channel->fd, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
		if (count < 0)
			return -errno;
		buf_drop(&channel->out, count);
		close_queued(&channel->fds_out, size / sizeof(int));
	}
	buf_free(&channel->out);
	return 0;
}

int channel_fill(struct channel *channel)
{
	const size_t step = 16 * KIB;
	union control control;
	struct iovec data = { buf_reserve(&channel->in, step), step };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof control,
	};
	ssize_t count = recvmsg(channel->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	if (count < 0)
		return -errno;
	buf_commit(&channel->in, count);
	if (header.msg_controllen > 0 && control.header.cmsg_type == SCM_RIGHTS)
		buf_add(&channel->fds_in, control.space + CMSG_LEN(0),
			control.header.cmsg_len - CMSG_LEN(0));
	if (header.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	return channel->in.length > CHANNEL_MAX_MESSAGE ? -EMSGSIZE : (int)count;
}

int channel_next(struct channel *channel, struct message *message)
{
	struct buf *in = &channel->in;
	const char *end = in->length ? memchr(in->data + channel->scanned, '\n',
					      in->length - channel->scanned)
				     : NULL;
	struct error err;

	message_free(message);
	channel->scanned = end ? 0 : in->length;
	if (!end)
		return 0;

	int parsed = json_parse(in->data, end - in->data, &message->body, &err);
	buf_drop(in, end + 1 - in->data);
	if (in->length == 0)
		buf_free(in);

	uint64_t count = json_get_int(message->body, "fds", 0);
	message->op = json_get_string(message->body, "op", NULL);
	if (parsed < 0 || !message->op ||
	    count > MIN(CHANNEL_MAX_FDS, channel->fds_in.length / sizeof(int)))
		return -EPROTO;
	if (count > 0) {
		memcpy(message->fds, channel->fds_in.data, count * sizeof(int));
		buf_drop(&channel->fds_in, count * sizeof(int));
		message->fd_count = count;
	}
	return 1;
}

static int broken(int result, struct error *err)
{
	if (result == 0 || result == -EPIPE || result == -ECONNRESET)
		return error_set(err, EPIPE, "the connection was closed");
	errno = -result;
	return error_sys(err, "the connection failed");
}

int channel_drain(struct channel *channel, struct error *err)
{
	int result;

	while ((result = channel_flush(channel)) == -EAGAIN)
		poll(&(struct pollfd){ .fd = channel->fd, .events = POLLOUT }, 1, -1);
	return result < 0 ? broken(result, err) : 0;
}

int channel_send(struct channel *channel, json_object *body, struct error *err)
{
	channel_queue(channel, body, NULL, 0);
	return channel_drain(channel, err);
}

void (*channel_on_slow)(bool waiting);

int channel_poll(struct pollfd *fds, size_t count)
{
	int ready;

	if (!channel_on_slow)
		return poll(fds, count, -1);
	while ((ready = poll(fds, count, 100)) == 0)
		channel_on_slow(true);
	channel_on_slow(false);
	return ready;
}

int channel_wait(struct channel *channel, struct error *err)
{
	int result;

	while ((result = channel_fill(channel)) == -EAGAIN)
		channel_poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1);
	return result <= 0 ? broken(result, err) : 0;
}

int channel_receive(struct channel *channel, struct message *message, struct error *err)
{
	int result;

	while ((result = channel_next(channel, message)) == 0)
		if (channel_wait(channel, err) < 0)
			return -err->code;
	return result < 0 ? broken(result, err) : 0;
}

static int open_socket(const char *folder, const char *name, bool listening)
{
	autoclose int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	autoclose int fd = dir < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const size_t room = sizeof address.sun_path;

	if (fd < 0)
		return -errno;
	if ((size_t)snprintf(address.sun_path, room, "%s/%s", folder, name) >= room)
		snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", dir, name);
	if (!listening)
		return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -errno
										    : take_fd(&fd);

	/* The file that bind creates takes the socket's mode, so it is never open to others. */
	unlinkat(dir, name, 0);
	if (fchmod(fd, 0600) < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return -errno;
	return take_fd(&fd);
}

int channel_connect(const char *folder, const char *name)
{
	return open_socket(folder, name, false);
}

int channel_listen(const char *folder, const char *name)
{
	return open_socket(folder, name, true);
}

int channel_call(const char *folder, json_object *request, struct channel *channel,
		 struct message *answer, struct error *err)
{
	autojson json_object *owned = request;

	channel->fd = folder ? channel_connect(folder, HOME_SHIM_SOCKET) : -ENOENT;
	errno = -channel->fd;
	if (channel->fd < 0 && errno != ENOENT && errno != ECONNREFUSED)
		return error_sys(err, "cannot reach the sandbox's shim");

	json_set_int(owned, "id", 1);
	/* Engines look for these words. */
	if (channel->fd < 0 || channel_send(channel, take(owned), err) < 0 ||
	    channel_receive(channel, answer, err) < 0)
		return error_set(err, ESRCH, "container not running");
	return message_error(answer->body, err);
}

static void add_process_facts(json_object *who, const struct ucred *peer)
{
	autofree char *comm = xasprintf("/proc/%d/comm", peer->pid);
	autofree char *loginuid = xasprintf("/proc/%d/loginuid", peer->pid);
	autobuf struct buf program = { 0 };
	autobuf struct buf login = { 0 };
	struct error err;

	if (file_read(AT_FDCWD, comm, KIB, &program, &err) == 0 && program.length > 0) {
		program.length -= strlen("\n");
		json_set_string(who, "program", buf_text(&program));
	}
	if (file_read(AT_FDCWD, loginuid, KIB, &login, &err) < 0 || login.length == 0)
		return;

	uid_t uid = strtoul(buf_text(&login), NULL, 10);
	if (uid != (uid_t)-1 && uid != peer->uid)
		json_set_int(who, "login_uid", uid);
}

json_object *channel_peer(int fd)
{
	json_object *who = json_object_new_object();
	struct ucred peer;

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0) {
		json_set_int(who, "uid", peer.uid);
		json_set_int(who, "pid", peer.pid);
		add_process_facts(who, &peer);
	}
	return who;
}
