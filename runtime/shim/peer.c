#include "runtime/shim/peer.h"

#include <sys/socket.h>

#include "runtime/shim/checkpoint/portable.h"
#include "runtime/shim/ops.h"
#include "runtime/shim/process.h"
#include "runtime/shim/record.h"

static LIST_HEAD(, peer) peers;
static struct peer *daemon_peer;
static struct watch listener;
static uint64_t last_serial;

static void drop(struct peer *peer)
{
	loop_unwatch(&peer->watch);
	channel_close(&peer->channel);
	LIST_REMOVE(peer, entry);
	if (peer->process)
		process_lose_client(peer->process);
	portable_note_peer_gone(peer->serial);
	if (peer == daemon_peer) {
		daemon_peer = NULL;
		record_note_daemon(false);
		ops_note_daemon_lost();
	}
	free(peer);
}

static void on_ready(struct watch *watch, uint32_t events);

/* A failed write is left for the read that follows it to notice. */
static int flush(struct peer *peer)
{
	bool blocked = channel_flush(&peer->channel) == -EAGAIN;

	return loop_watch(&peer->watch, peer->channel.fd, EPOLLIN | (blocked ? EPOLLOUT : 0),
			  on_ready);
}

static void on_ready(struct watch *watch, uint32_t events UNUSED)
{
	struct peer *peer = container_of(watch, struct peer, watch);
	automessage struct message message = { 0 };
	int filled = channel_fill(&peer->channel), found;

	while ((found = channel_next(&peer->channel, &message)) > 0)
		ops_handle(peer, &message);
	if (found < 0 || (filled <= 0 && filled != -EAGAIN) || flush(peer) < 0)
		drop(peer);
}

struct peer *peer_add(int fd)
{
	struct peer *peer = xcalloc(1, sizeof *peer);

	peer->channel.fd = fd;
	peer->serial = ++last_serial;
	LIST_INSERT_HEAD(&peers, peer, entry);
	if (flush(peer) == 0)
		return peer;
	drop(peer);
	return NULL;
}

void peer_send(struct peer *peer, json_object *message, const int *fds, size_t count)
{
	channel_queue(&peer->channel, message, fds, count);
	flush(peer);
}

void peer_send_to(uint64_t serial, json_object *message)
{
	struct peer *peer;

	LIST_FOREACH(peer, &peers, entry)
		if (peer->serial == serial)
			break;
	if (peer)
		peer_send(peer, message, NULL, 0);
	else
		json_object_put(message);
}

/* A client that has stopped reading misses some. */
void peer_notify(const char *text, const char *hint)
{
	struct peer *peer;

	LIST_FOREACH(peer, &peers, entry) {
		if (!peer->process || peer->channel.out.length > 0)
			continue;

		json_object *message = message_new("notice");
		json_set_string(message, "text", text);
		json_set_string(message, "hint", hint);
		peer_send(peer, message, NULL, 0);
	}
}

bool peer_any_busy(void)
{
	const struct peer *peer;

	LIST_FOREACH(peer, &peers, entry)
		if (peer->channel.out.length > 0)
			return true;
	return false;
}

bool peer_any_attached(void)
{
	const struct peer *peer;

	LIST_FOREACH(peer, &peers, entry)
		if (peer->process)
			return true;
	return false;
}

static void on_connection(struct watch *watch, uint32_t events UNUSED)
{
	for (int fd; (fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
		peer_add(fd);
}

int peer_listen(int fd, struct error *err)
{
	/* By edge, so that running out of descriptors does not make us spin. */
	if (file_set_blocking(fd, false) < 0 ||
	    loop_watch(&listener, fd, EPOLLIN | EPOLLET, on_connection) < 0)
		return error_sys(err, "cannot listen");
	return 0;
}

void peer_stop_listening(void)
{
	loop_close(&listener);
}

void peer_make_daemon(struct peer *peer)
{
	daemon_peer = peer;
	record_note_daemon(true);
}

bool peer_has_daemon(void)
{
	return daemon_peer != NULL;
}

static pid_t maker_of(const struct peer *peer)
{
	struct ucred maker = { 0 };

	getsockopt(peer->channel.fd, SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){ sizeof maker });
	return maker.pid;
}

bool peer_is_from_daemon(const struct peer *peer)
{
	return daemon_peer && maker_of(peer) > 0 && maker_of(peer) == maker_of(daemon_peer);
}

void peer_tell_daemon(json_object *message)
{
	if (daemon_peer)
		peer_send(daemon_peer, message, NULL, 0);
	else
		json_object_put(message);
}
