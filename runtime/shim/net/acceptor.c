#include "runtime/shim/net/acceptor.h"

#include "common/link_socket.h"

#define OUT_OF_FILES_PAUSE_MS 100

static void on_connection(struct watch *watch, uint32_t events);

static void on_pause_over(struct timer *timer)
{
	struct acceptor *acceptor = container_of(timer, struct acceptor, pause);

	if (loop_watch(&acceptor->watch, acceptor->fd, EPOLLIN, on_connection) < 0)
		loop_after(timer, OUT_OF_FILES_PAUSE_MS, on_pause_over);
}

static void on_connection(struct watch *watch, uint32_t events UNUSED)
{
	struct acceptor *acceptor = container_of(watch, struct acceptor, watch);
	union socket_address from = { 0 };
	int fd = accept4(watch->fd, &from.any, &(socklen_t){ sizeof from },
			 SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd >= 0) {
		acceptor->accepted(acceptor, fd, &from);
	} else if (errno == EMFILE || errno == ENFILE) {
		loop_unwatch(watch);
		loop_after(&acceptor->pause, OUT_OF_FILES_PAUSE_MS, on_pause_over);
	}
}

void acceptor_start(struct acceptor *acceptor, int fd, acceptor_callback *accepted)
{
	*acceptor = (struct acceptor){ accepted, fd };
	on_pause_over(&acceptor->pause);
}

void acceptor_stop(struct acceptor *acceptor)
{
	if (!acceptor->accepted)
		return;
	loop_unwatch(&acceptor->watch);
	loop_cancel(&acceptor->pause);
	link_socket_discard(&acceptor->fd);
	acceptor->accepted = NULL;
}
