#include "common/link_fd.h"

#include <sys/socket.h>

#include "common/file.h"

#define WINDOW MIB
/* No less than a pipe can hold, and an end for a writer that never pauses. */
#define FINISH_LIMIT MIB

static struct link_fd *end_of(struct link_stream *stream)
{
	return container_of(stream, struct link_fd, stream);
}

static ssize_t read_end(struct link_stream *stream, void *data, size_t size)
{
	struct link_fd *end = end_of(stream);

	if (end->outlasts_fd) {
		errno = EAGAIN;
		return (end->watch.active ? read(end->watch.fd, data, size) : 0) ?: -1;
	}
	if (!end->watch.active)
		return 0;
	if (!end->finishing)
		return read(end->watch.fd, data, size);

	ssize_t count = read(end->watch.fd, data, MIN(size, end->bytes_left));
	end->bytes_left -= MAX(count, 0);
	return MAX(count, 0);
}

static ssize_t splice_end(struct link_stream *stream, int pipe, size_t size)
{
	const struct link_fd *end = end_of(stream);

	errno = EINVAL;
	return end->is_pipe && !end->finishing
		       ? splice(end->watch.fd, NULL, pipe, NULL, size, SPLICE_F_NONBLOCK)
		       : -1;
}

static ssize_t write_end(struct link_stream *stream, const void *data, size_t size)
{
	struct link_fd *end = end_of(stream);
	ssize_t count = end->watch.active ? write(end->watch.fd, data, size) : (ssize_t)size;

	if (count < 0 && errno == EPIPE && end->outlasts_fd)
		count = (ssize_t)size;
	if (count > 0 && end->written)
		end->written(end, data, count);
	return count;
}

static void on_ended(struct link_stream *stream)
{
	if (stream->directions & LINK_SEND && end_of(stream)->watch.active)
		shutdown(end_of(stream)->watch.fd, SHUT_WR);
}

static void on_done(struct link_stream *stream)
{
	struct link_fd *end = end_of(stream);

	loop_close(&end->watch);
	if (end->done)
		end->done(end);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	link_stream_wake(&container_of(watch, struct link_fd, watch)->stream,
			 (events & ~EPOLLOUT ? LINK_SEND : 0) |
				 (events & ~EPOLLIN ? LINK_RECEIVE : 0));
}

static void use_fd(struct link_fd *end, unsigned directions, int fd)
{
	uint32_t events = EPOLLET | (directions & LINK_SEND ? EPOLLIN : 0) |
			  (directions & LINK_RECEIVE ? EPOLLOUT : 0);

	end->is_pipe = end->stream.link->splices && directions & LINK_SEND && !end->outlasts_fd &&
		       fcntl(fd, F_GETPIPE_SZ) > 0;
	if (fd >= 0 && (file_set_blocking(fd, false) < 0 ||
			loop_watch(&end->watch, fd, events, on_ready) < 0)) {
		/* Ending the stream tells the peer; dropping its data in silence would not. */
		close(fd);
		link_stream_abort(&end->stream);
	}
}

void link_fd_open(struct link *link, struct link_fd *end, uint32_t id, unsigned directions, int fd)
{
	static const struct link_stream_ops ops = { read_end, write_end, on_ended, on_done,
						    splice_end };

	link_stream_open(link, &end->stream, id, directions, WINDOW, &ops);
	use_fd(end, directions, fd);
}

void link_fd_replace(struct link_fd *end, int fd)
{
	loop_close(&end->watch);
	if (!link_fd_is_open(end)) {
		close_fd(&fd);
		return;
	}
	use_fd(end, end->stream.directions, fd);
	link_stream_wake(&end->stream, end->stream.directions);
}

void link_fd_finish(struct link_fd *end)
{
	end->finishing = true;
	end->bytes_left = FINISH_LIMIT;
	link_stream_wake(&end->stream, LINK_SEND);
}

void link_fd_close(struct link_fd *end)
{
	link_stream_close(&end->stream);
	loop_close(&end->watch);
}
