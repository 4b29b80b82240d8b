#include "daemon/api/half_close.h"

#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <uv.h>

#include "common/base.h"

struct watcher {
	uv_poll_t watch;
	int fd;
	bool listed;
	LIST_ENTRY(watcher) entry;
};

/* Those that have ended, with bytes that the server has yet to read. */
static LIST_HEAD(, watcher) ended;

static void unlist(struct watcher *watcher)
{
	if (watcher->listed)
		LIST_REMOVE(watcher, entry);
	watcher->listed = false;
}

void half_close_remind(void)
{
	for (struct watcher *watcher = LIST_FIRST(&ended), *next; watcher; watcher = next) {
		int unread = 0;

		next = LIST_NEXT(watcher, entry);
		if (ioctl(watcher->fd, FIONREAD, &unread) == 0 && unread > 0)
			continue;
		/* This changes nothing, and wakes whoever waits on the socket. */
		shutdown(watcher->fd, SHUT_RD);
		unlist(watcher);
	}
}

static void on_ended(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	struct watcher *watcher = container_of(watch, struct watcher, watch);

	uv_poll_stop(watch);
	watcher->listed = true;
	LIST_INSERT_HEAD(&ended, watcher, entry);
	half_close_remind();
}

static void free_handle(uv_handle_t *handle)
{
	free(handle);
}

void half_close_note(void *unused UNUSED, struct MHD_Connection *connection, void **context,
		     enum MHD_ConnectionNotificationCode event)
{
	struct watcher *watcher = take(*context);

	if (watcher) {
		unlist(watcher);
		uv_close((uv_handle_t *)&watcher->watch, free_handle);
	}
	if (event != MHD_CONNECTION_NOTIFY_STARTED)
		return;

	watcher = xcalloc(1, sizeof *watcher);
	watcher->fd =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	if (uv_poll_init(uv_default_loop(), &watcher->watch, watcher->fd) < 0) {
		free(watcher);
		return;
	}
	uv_poll_start(&watcher->watch, UV_DISCONNECT, on_ended);
	*context = watcher;
}
