#include "daemon/api/door.h"

#include <microhttpd.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <uv.h>

#include "common/json.h"

#define MOST_WAITING 1024
#define AT_ONCE 64
#define PAUSE_MS 100
/* The rest is the library's to judge: some forty unread writes, however small, block a client. */
#define PEEK_SIZE 32

struct caller {
	TAILQ_ENTRY(caller) entry;
	int fd;
	uint64_t deadline;
};

static struct {
	int listener;
	int epoll; /* for edges, which libuv lacks: bytes that were only peeked at stay readable */
	int (*admit)(int fd, struct error *err);
	uv_poll_t arrivals, speakers;
	uv_timer_t stall, pause;
	TAILQ_HEAD(, caller) waiting; /* oldest first */
	size_t count;
} door = { .waiting = TAILQ_HEAD_INITIALIZER(door.waiting) };

static void refuse(int fd, const struct error *err)
{
	autojson json_object *body = json_object_new_object();
	const unsigned status = json_error_status(err);

	json_set(body, "error", json_from_error(err));

	autofree char *reply = xasprintf("HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: "
					 "application/json\r\nContent-Length: %zu\r\n\r\n%s\n",
					 status, MHD_get_reason_phrase_for(status),
					 strlen(json_text(body)) + 1, json_text(body));
	send(fd, reply, strlen(reply), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void door_refuse_unfinished(int fd, bool stalled)
{
	struct error err;

	if (stalled)
		error_set(&err, ETIME, "the request stalled before it was whole");
	else
		error_set(&err, EINVAL, "the connection ended before the request was whole");
	refuse(fd, &err);
}

/* 1 if the library can take it from here, and 0 if it is too early to say. */
static int check_start(const char *text, size_t length, struct error *err)
{
	const char *line = text + strspn(text, "\r\n"), *end = text + length;
	const char *after_method = line + strspn(line, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
	const char *line_end = memchr(line, '\n', end - line);
	const char *version = line_end ? memrchr(line, ' ', line_end - line) : NULL;

	if ((after_method < end && (after_method == line || *after_method != ' ')) ||
	    (line_end && (!version || !after_prefix(version, " HTTP/1.")))) {
		error_set(err, EINVAL, "the request is not HTTP/1.1");
		return error_hint(err, "its first line must be such as: GET /v1 HTTP/1.1");
	}
	return line_end || length == PEEK_SIZE;
}

/* Gives its connection. */
static int release(struct caller *caller)
{
	const int fd = caller->fd;

	epoll_ctl(door.epoll, EPOLL_CTL_DEL, fd, NULL);
	TAILQ_REMOVE(&door.waiting, caller, entry);
	door.count--;
	free(caller);
	return fd;
}

static void hear(struct caller *caller, bool ended)
{
	char text[PEEK_SIZE + 1] = "";
	const ssize_t length = recv(caller->fd, text, PEEK_SIZE, MSG_PEEK);
	struct error err;
	const int verdict = length > 0 ? check_start(text, length, &err) : 0;

	if (verdict == 0 && !ended)
		return;

	autoclose int fd = release(caller);
	if (verdict > 0 && door.admit(fd, &err) == 0)
		take_fd(&fd);
	else if (verdict != 0)
		refuse(fd, &err);
	else if (length > 0)
		door_refuse_unfinished(fd, false);
}

static void send_off_stalled(uv_timer_t *timer UNUSED)
{
	const uint64_t now = uv_now(uv_default_loop());
	struct caller *oldest = TAILQ_FIRST(&door.waiting);

	while (oldest && (oldest->deadline <= now || door.count > MOST_WAITING)) {
		struct caller *next = TAILQ_NEXT(oldest, entry);
		autoclose int fd = release(oldest);

		door_refuse_unfinished(fd, true);
		oldest = next;
	}
	if (oldest)
		uv_timer_start(&door.stall, send_off_stalled, oldest->deadline - now, 0);
	else
		uv_timer_stop(&door.stall);
}

static void on_spoken(uv_poll_t *watch UNUSED, int status UNUSED, int events UNUSED)
{
	struct epoll_event ready[AT_ONCE];
	const int count = epoll_wait(door.epoll, ready, AT_ONCE, 0);

	for (int i = 0; i < count; i++)
		hear(ready[i].data.ptr, ready[i].events & ~EPOLLIN);
	send_off_stalled(NULL);
}

static void add_caller(int fd)
{
	struct caller *caller = xcalloc(1, sizeof *caller);
	struct epoll_event event = { EPOLLIN | EPOLLRDHUP | EPOLLET, { caller } };

	caller->fd = fd;
	caller->deadline = uv_now(uv_default_loop()) + DOOR_STALL_SECONDS * 1000ULL;
	TAILQ_INSERT_TAIL(&door.waiting, caller, entry);
	door.count++;
	/* One that cannot be watched gets only this chance. */
	hear(caller, epoll_ctl(door.epoll, EPOLL_CTL_ADD, fd, &event) < 0);
}

static void start_accepting(uv_timer_t *timer);

static void on_arrival(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	for (int i = 0; i < AT_ONCE; i++) {
		const int fd = accept4(door.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			add_caller(fd);
			continue;
		}
		/* With no descriptor to spare, the listener would stay readable. */
		if (errno != EAGAIN) {
			uv_poll_stop(watch);
			uv_timer_start(&door.pause, start_accepting, PAUSE_MS, 0);
		}
		break;
	}
	on_spoken(NULL, 0, 0);
}

static void start_accepting(uv_timer_t *timer UNUSED)
{
	uv_poll_start(&door.arrivals, UV_READABLE, on_arrival);
}

int door_open(int listener, int (*admit)(int fd, struct error *err), struct error *err)
{
	uv_loop_t *loop = uv_default_loop();

	door.listener = listener;
	door.admit = admit;
	door.epoll = epoll_create1(EPOLL_CLOEXEC);
	file_set_blocking(listener, false);
	if (door.epoll < 0 || uv_timer_init(loop, &door.stall) < 0 ||
	    uv_timer_init(loop, &door.pause) < 0 ||
	    uv_poll_init(loop, &door.speakers, door.epoll) < 0 ||
	    uv_poll_start(&door.speakers, UV_READABLE, on_spoken) < 0 ||
	    uv_poll_init(loop, &door.arrivals, listener) < 0)
		return error_set(err, EIO, "cannot accept connections");
	start_accepting(NULL);
	return 0;
}

void door_stop_accepting(void)
{
	if (!door.arrivals.loop)
		return;
	uv_timer_stop(&door.pause);
	uv_poll_stop(&door.arrivals);
}
