#include "common/link_socket.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* How long a socket that has failed is still read, for what it received before. */
#define FAILURE_GRACE_MS 5000
#define PREFIX sizeof(uint16_t)

static unsigned wide_count;
static const struct link_socket_gate *gate;

void link_socket_set_gate(const struct link_socket_gate *new_gate)
{
	gate = new_gate;
}

/* Zero until there is a socket, and while the gate is shut. */
static size_t may_pass(struct link_socket *end, unsigned direction, size_t size)
{
	if (!end->watch.active)
		return 0;
	return gate ? gate->allow(end, direction, size) : size;
}

static struct link_socket *end_of(struct link_stream *stream)
{
	return container_of(stream, struct link_socket, stream);
}

static ssize_t not_now(void)
{
	errno = EAGAIN;
	return -1;
}

static void on_failed(struct timer *timer)
{
	struct link_socket *end = container_of(timer, struct link_socket, failure);

	end->done(end, true);
}

/* The link must not hear of a failure, since it would pass it on as a proper end. */
static ssize_t fail_now(struct link_socket *end)
{
	loop_after(&end->failure, 0, on_failed);
	return not_now();
}

static ssize_t fail_once_read(struct link_socket *end)
{
	if (end->datagrams || !(end->stream.directions & LINK_SEND))
		return fail_now(end);
	if (!end->failure.active)
		loop_after(&end->failure, FAILURE_GRACE_MS, on_failed);
	link_stream_wake(&end->stream, LINK_SEND);
	return not_now();
}

static ssize_t tally(struct link_socket *end, unsigned direction, ssize_t count)
{
	*(direction == LINK_SEND ? &end->bytes_read : &end->bytes_written) += MAX(count, 0);
	if (count >= 0 && gate)
		gate->spend(end, direction, count);
	if (count >= 0 && end->datagrams)
		end->active_at = loop_now();
	return count;
}

static ssize_t note_read(struct link_socket *end, ssize_t count)
{
	if ((count < 0 && errno != EAGAIN) || (count == 0 && end->failure.active))
		return fail_now(end);
	return tally(end, LINK_SEND, count);
}

static ssize_t read_bytes(struct link_stream *stream, void *data, size_t size)
{
	struct link_socket *end = end_of(stream);

	size = may_pass(end, LINK_SEND, size);
	return size ? note_read(end, read(end->watch.fd, data, size)) : not_now();
}

/* The link calls this only after a large read, so there is a socket. */
static ssize_t splice_bytes(struct link_stream *stream, int pipe, size_t size)
{
	struct link_socket *end = end_of(stream);

	size = may_pass(end, LINK_SEND, size);
	if (size == 0)
		return not_now();

	ssize_t count = splice(end->watch.fd, NULL, pipe, NULL, size, SPLICE_F_NONBLOCK);
	if (count != 0)
		return note_read(end, count);
	/* Splicing also stops at urgent data, so only a read can tell that this is the end. */
	errno = EINVAL;
	return -1;
}

static ssize_t write_bytes(struct link_stream *stream, const void *data, size_t size)
{
	struct link_socket *end = end_of(stream);

	size = may_pass(end, LINK_RECEIVE, size);
	if (size == 0)
		return not_now();

	ssize_t count = tally(end, LINK_RECEIVE, send(end->watch.fd, data, size, MSG_NOSIGNAL));
	return count < 0 && errno != EAGAIN ? fail_once_read(end) : count;
}

static ssize_t read_datagrams(struct link_stream *stream, void *data, size_t size)
{
	struct link_socket *end = end_of(stream);

	if (end->leaving.length == 0 && !may_pass(end, LINK_SEND, size))
		return not_now();
	if (end->leaving.length == 0) {
		char payload[UINT16_MAX];
		ssize_t count =
			tally(end, LINK_SEND, recv(end->watch.fd, payload, sizeof payload, 0));

		if (count < 0)
			return errno == EAGAIN ? -1 : fail_now(end);
		buf_add(&end->leaving, &(uint16_t){ (uint16_t)count }, PREFIX);
		buf_add(&end->leaving, payload, count);
	}
	size = MIN(size, end->leaving.length);
	memcpy(data, end->leaving.data, size);
	buf_drop(&end->leaving, size);
	if (end->leaving.length == 0)
		buf_free(&end->leaving);
	return (ssize_t)size;
}

/* The size of the first datagram with its prefix, as far as that is known. */
static size_t size_of_first(const struct buf *datagrams)
{
	uint16_t length = 0;

	if (datagrams->length >= PREFIX)
		memcpy(&length, datagrams->data, PREFIX);
	return PREFIX + length;
}

static ssize_t write_datagrams(struct link_stream *stream, const void *data, size_t size)
{
	struct link_socket *end = end_of(stream);
	struct buf *datagram = &end->arriving;

	if (datagram->length == 0 && !may_pass(end, LINK_RECEIVE, size))
		return not_now();
	size = MIN(size, size_of_first(datagram) - datagram->length);
	buf_add(datagram, data, size);
	if (datagram->length < size_of_first(datagram))
		return (ssize_t)size;

	/* As on any network, a datagram for which there is no room is lost. */
	ssize_t count = send(end->watch.fd, datagram->data + PREFIX, datagram->length - PREFIX, 0);
	if (tally(end, LINK_RECEIVE, count) < 0 && errno == ECONNREFUSED)
		fail_now(end);
	buf_free(datagram);
	return (ssize_t)size;
}

static void on_ended(struct link_stream *stream)
{
	struct link_socket *end = end_of(stream);

	if (stream->cut)
		fail_now(end);
	else if (end->datagrams)
		link_stream_abort(stream);
	else if (end->watch.active)
		shutdown(end->watch.fd, SHUT_WR);
}

static void on_done(struct link_stream *stream)
{
	struct link_socket *end = end_of(stream);

	end->done(end, end->failure.active);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct link_socket *end = container_of(watch, struct link_socket, watch);

	if (events & EPOLLERR)
		fail_once_read(end);
	link_stream_wake(&end->stream, (events & ~EPOLLOUT ? LINK_SEND : 0) |
					       (events & ~EPOLLIN ? LINK_RECEIVE : 0));
}

void link_socket_open(struct link *link, struct link_socket *end, uint32_t id)
{
	static const struct link_stream_ops bytes = { read_bytes, write_bytes, on_ended, on_done,
						      splice_bytes };
	static const struct link_stream_ops datagrams = { read_datagrams, write_datagrams, on_ended,
							  on_done };

	end->active_at = end->datagrams ? loop_now() : 0;
	end->wide =
		!end->datagrams && wide_count < (gate ? gate->wide_flows : LINK_SOCKET_WIDE_FLOWS);
	wide_count += end->wide;
	link_stream_open(link, &end->stream, id, LINK_SEND | LINK_RECEIVE,
			 end->wide ? LINK_SOCKET_WIDE_WINDOW : LINK_SOCKET_WINDOW,
			 end->datagrams ? &datagrams : &bytes);
}

/* Each is only an improvement, and a local socket has none of them. */
static void tune_tcp(int fd)
{
	static const struct {
		int level, name, value;
	} options[] = {
		/* The program at the flow's far end has already chosen how to batch its writes. */
		{ IPPROTO_TCP, TCP_NODELAY, 1 },
		{ IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 * KIB },
		/* A peer that has vanished must not hold its place among the flows for ever. */
		{ IPPROTO_TCP, TCP_KEEPIDLE, 75 },
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
	};

	for (size_t i = 0; i < ARRAY_LEN(options); i++)
		setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

void link_socket_attach(struct link_socket *end, int fd)
{
	if (loop_watch(&end->watch, fd, EPOLLIN | EPOLLOUT | EPOLLET, on_ready) < 0) {
		link_socket_discard(&fd);
		fail_now(end);
		return;
	}
	if (end->datagrams)
		return;
	tune_tcp(fd);
	if (!link_socket_expects_data(end))
		shutdown(fd, SHUT_WR);
}

bool link_socket_expects_data(const struct link_socket *end)
{
	return end->stream.link && end->stream.directions & LINK_RECEIVE;
}

void link_socket_close(struct link_socket *end)
{
	if (gate)
		gate->forget(end);
	link_stream_close(&end->stream);
	loop_close(&end->watch);
	loop_cancel(&end->failure);
	buf_free(&end->arriving);
	buf_free(&end->leaving);
	wide_count -= end->wide;
	end->wide = false;
}

void link_socket_discard(int *fd)
{
	/* Unlike closing, these act even while a child that was just forked holds a copy. */
	if (*fd >= 0 && connect(*fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)) < 0)
		shutdown(*fd, SHUT_RDWR);
	close_fd(fd);
}

void link_socket_reset(struct link_socket *end)
{
	if (end->watch.active) {
		loop_unwatch(&end->watch);
		link_socket_discard(&end->watch.fd);
	}
	link_socket_close(end);
}
