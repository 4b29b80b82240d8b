#include "runtime/http/protocol.h"

#include <sys/socket.h>

/* A queued message, without the zeros at its end. */
struct http_letter {
	STAILQ_ENTRY(http_letter) entry;
	int fd;
	size_t size;
	char bytes[];
};

union one_fd {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static void drop_first(struct http_line *line)
{
	struct http_letter *letter = STAILQ_FIRST(&line->queue);

	STAILQ_REMOVE_HEAD(&line->queue, entry);
	line->queued--;
	close_fd(&letter->fd);
	explicit_bzero(letter->bytes, letter->size);
	free(letter);
}

static ssize_t send_letter(int socket, struct http_letter *letter)
{
	static char zeros[sizeof(struct http_message)];
	struct iovec parts[] = { { letter->bytes, letter->size },
				 { zeros, sizeof zeros - letter->size } };
	struct msghdr header = { .msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts) };
	union one_fd control = { .space = { 0 } };

	if (letter->fd >= 0) {
		control.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
		memcpy(CMSG_DATA(&control.header), &letter->fd, sizeof(int));
		header.msg_control = &control;
		header.msg_controllen = sizeof control;
	}
	return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void on_ready(struct watch *watch, uint32_t events);

static void flush(struct http_line *line)
{
	while (line->queued) {
		if (send_letter(line->watch.fd, STAILQ_FIRST(&line->queue)) < 0) {
			if (errno == EAGAIN)
				break;
			/* Nothing may follow a lost message. Reading now finds the end. */
			shutdown(line->watch.fd, SHUT_RDWR);
		}
		drop_first(line);
	}
	loop_watch(&line->watch, line->watch.fd, EPOLLIN | (line->queued ? EPOLLOUT : 0), on_ready);
}

static void receive(struct http_line *line)
{
	struct http_message message;
	union one_fd control = { .space = { 0 } };
	struct msghdr header = {
		.msg_iov = &(struct iovec){ &message, sizeof message },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(int)),
	};
	ssize_t size =
		recvmsg(line->watch.fd, &header, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
	autoclose int fd = -1;

	if (size < 0 && errno == EAGAIN)
		return;
	if (control.header.cmsg_type == SCM_RIGHTS &&
	    control.header.cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
	if (size != sizeof message || !memchr(message.word, 0, sizeof message.word) ||
	    !memchr(message.text, 0, HTTP_MAX_TEXT + 1))
		line->lost();
	else
		line->received(&message, take_fd(&fd));
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct http_line *line = container_of(watch, struct http_line, watch);

	if (events & EPOLLOUT)
		flush(line);
	if (events & ~EPOLLOUT)
		receive(line);
}

int http_line_open(struct http_line *line, int fd)
{
	int result = loop_watch(&line->watch, fd, EPOLLIN, on_ready);

	STAILQ_INIT(&line->queue);
	if (result < 0)
		close_fd(&fd);
	return result;
}

void http_line_close(struct http_line *line)
{
	while (line->queued)
		drop_first(line);
	loop_close(&line->watch);
}

void http_line_send(struct http_line *line, const struct http_message *message, int fd)
{
	size_t size = offsetof(struct http_message, text) + strlen(message->text);

	if (!line->watch.active) {
		close_fd(&fd);
		return;
	}

	struct http_letter *letter = xcalloc(1, sizeof *letter + size);
	letter->fd = fd;
	letter->size = size;
	memcpy(letter->bytes, message, size);
	STAILQ_INSERT_TAIL(&line->queue, letter, entry);
	line->queued++;
	flush(line);
}
