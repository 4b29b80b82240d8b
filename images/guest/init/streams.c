#include "images/guest/init/streams.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "common/file.h"

/* How long output may still arrive from what a process left running in the background. */
#define GRACE_MS 500
/* Larger pipes mean fewer switches between the workload and init. */
#define PIPE_SIZE MIB

static void discard(struct watch *watch, uint32_t events UNUSED)
{
	static char sink[16 * KIB];
	ssize_t count = read(watch->fd, sink, sizeof sink);

	if (count == 0 || (count < 0 && errno != EAGAIN)) {
		loop_close(watch);
		free(watch);
	}
}

void streams_discard(int fd)
{
	struct watch *watch = xcalloc(1, sizeof *watch);

	if (loop_watch(watch, fd, EPOLLIN, discard) < 0) {
		close(fd);
		free(watch);
	}
}

static void finish_if_drained(struct streams *stdio)
{
	if (!stdio->finishing || link_fd_is_open(&stdio->each[STDOUT_FILENO].end) ||
	    link_fd_is_open(&stdio->each[STDERR_FILENO].end))
		return;
	loop_cancel(&stdio->grace);
	close_fd(&stdio->terminal);
	stdio->done(stdio);
}

/* With nobody to read it, a terminal would fill and block its writer for good. */
static void hang_up(struct streams *stdio)
{
	pid_t leader = tcgetsid(stdio->terminal);

	link_fd_close(&stdio->each[STDIN_FILENO].end);
	close_fd(&stdio->terminal);
	if (stdio->interrupted)
		stdio->interrupted(stdio, leader, SIGHUP);
}

static void on_done(struct link_fd *end)
{
	struct stream *stream = container_of(end, struct stream, end);

	if (stream == &stream->owner->each[STDOUT_FILENO] && end->stream.stopped &&
	    stream->owner->terminal >= 0)
		hang_up(stream->owner);
	if (stream->leftover >= 0)
		streams_discard(take_fd(&stream->leftover));
	finish_if_drained(stream->owner);
}

/* A terminal has no end of input, only a key for it: once to end a line, and once more. */
static void on_terminal_input_done(struct link_fd *end)
{
	int master = container_of(end, struct stream, end)->owner->terminal;
	struct termios modes;

	if (tcgetattr(master, &modes) < 0)
		return;
	for (int presses = modes.c_lflag & ICANON ? 2 : 1; presses > 0; presses--)
		if (write(master, &modes.c_cc[VEOF], 1) < 0)
			break;
}

static void on_typed(struct link_fd *end, const void *data, size_t size)
{
	struct streams *stdio = container_of(end, struct stream, end)->owner;
	struct termios modes;

	if (stdio->interrupted && tcgetattr(stdio->terminal, &modes) == 0 && modes.c_lflag & ISIG &&
	    modes.c_cc[VINTR] != _POSIX_VDISABLE && memchr(data, modes.c_cc[VINTR], size))
		stdio->interrupted(stdio, tcgetpgrp(stdio->terminal), SIGINT);
}

static int make_terminal(struct streams *stdio, const struct wire_settings *settings, int ours[3],
			 int child[3])
{
	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;

	stdio->terminal = open("/dev/pts/ptmx", flags);
	if (stdio->terminal < 0 || unlockpt(stdio->terminal) < 0)
		return -1;
	streams_resize(stdio, settings->size);
	for (int fd = 0; fd < 3; fd++)
		if ((child[fd] = ioctl(stdio->terminal, TIOCGPTPEER, flags)) < 0 ||
		    (fd != STDERR_FILENO &&
		     (ours[fd] = fcntl(stdio->terminal, F_DUPFD_CLOEXEC, 0)) < 0))
			return -1;
	stdio->each[STDIN_FILENO].end.written = on_typed;
	stdio->each[STDIN_FILENO].end.done =
		settings->flags & WIRE_STDIN ? on_terminal_input_done : NULL;
	return 0;
}

static int make_pipes(const struct wire_settings *settings, int ours[3], int child[3])
{
	for (int fd = 0; fd < 3; fd++) {
		int ends[2] = { -1, -1 };

		if (fd == STDIN_FILENO && !(settings->flags & WIRE_STDIN))
			ends[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
		else if (pipe2(ends, O_CLOEXEC) == 0)
			fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
		if (ends[0] < 0)
			return -1;
		child[fd] = ends[fd != STDIN_FILENO];
		ours[fd] = ends[fd == STDIN_FILENO];
	}
	return 0;
}

int streams_open(struct streams *stdio, struct link *link, uint32_t process,
		 const struct wire_settings *settings, int child[3])
{
	int ours[3] = { -1, -1, -1 };

	stdio->terminal = -1;
	for (int fd = 0; fd < 3; fd++)
		stdio->each[fd] = (struct stream){ { .done = on_done }, stdio, -1 };

	int result = settings->flags & WIRE_TERMINAL ? make_terminal(stdio, settings, ours, child)
						     : make_pipes(settings, ours, child);
	int error = errno;
	for (int fd = 0; fd < 3; fd++)
		link_fd_open(link, &stdio->each[fd].end, wire_stdio_stream(process, fd),
			     fd == STDIN_FILENO ? LINK_RECEIVE : LINK_SEND, ours[fd]);
	errno = error;
	return result;
}

void streams_resize(const struct streams *stdio, struct wire_size size)
{
	if (stdio->terminal >= 0)
		ioctl(stdio->terminal, TIOCSWINSZ, &(struct winsize){ size.rows, size.columns });
}

static void on_grace_over(struct timer *timer)
{
	struct streams *stdio = container_of(timer, struct streams, grace);

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		struct stream *stream = &stdio->each[fd];

		if (!link_fd_is_open(&stream->end) || !stream->end.watch.active)
			continue;
		stream->leftover = fcntl(stream->end.watch.fd, F_DUPFD_CLOEXEC, 0);
		link_fd_finish(&stream->end);
	}
}

void streams_finish(struct streams *stdio)
{
	stdio->finishing = true;
	link_fd_close(&stdio->each[STDIN_FILENO].end);
	loop_after(&stdio->grace, GRACE_MS, on_grace_over);
	finish_if_drained(stdio);
}
