#include "common/client.h"

#include <ctype.h>
#include <sys/socket.h>

#include "common/home.h"
#include "common/spawn.h"

#define REPLY_LIMIT (256 * MIB)
#define RETRY_MS 10
#define PATIENCE_MS 30000

int client_start_daemon(struct error *err)
{
	autofree char *program = home_installed("bin/sandboxd");
	autobuf struct buf said = { 0 };
	autojson json_object *complaint = NULL;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot start the daemon");
	autoclose int output = ends[0];
	pid_t pid = spawn_program((char *[]){ program, (char[]){ "--detach" }, NULL },
				  (int[]){ -1, ends[1], -1 }, 3, err);
	close(ends[1]);
	if (pid < 0)
		return pid;

	/* It closes its output once it listens, having written nothing unless it failed. */
	file_read_fd(output, 64 * KIB, &said);
	int status = spawn_wait(pid);
	if (json_parse(said.data, said.length, &complaint, err) == 0)
		json_to_error(complaint, err);
	else if (status != 0)
		error_set(err, EIO, "%s ended with status %d", program, status);
	else
		return 0;
	return err->code == EBUSY ? 0 : error_wrap(err, "cannot start the daemon");
}

int client_connect(bool start, struct error *err)
{
	CLEANUP(home_free) struct home home = { 0 };

	if (home_find(&home, err) < 0)
		return -err->code;

	for (int waited = 0; waited < PATIENCE_MS; waited += RETRY_MS) {
		int fd = channel_connect(home.run, HOME_SOCKET);
		struct ucred peer;

		if (fd >= 0 &&
		    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) ==
			    0 &&
		    peer.uid == geteuid())
			return fd;
		if (fd >= 0) {
			close(fd);
			error_set(err, EPERM, "the daemon in %s belongs to another user", home.run);
			return error_hint(err, "give each user a SANDBOXD_HOME of their own");
		}
		if (fd != -ENOENT && fd != -ECONNREFUSED) {
			errno = -fd;
			return error_sys(err, "cannot reach the daemon at %s/" HOME_SOCKET,
					 home.run);
		}
		if (!start)
			return error_set(err, ESRCH, "the daemon is not running");
		if (waited > 0)
			usleep(RETRY_MS * 1000);
		if (client_start_daemon(err) < 0)
			return -err->code;
	}
	error_set(err, ETIMEDOUT, "the daemon did not start");
	return error_hint(err, "see %s/daemon.log", home.state);
}

int client_read_chunk(struct channel *channel, struct buf *out, struct error *err)
{
	struct buf *in = &channel->in;

	for (;;) {
		const char *end = in->length ? memchr(in->data, '\n', in->length) : NULL;
		const size_t size = end ? MIN(strtoull(in->data, NULL, 16), REPLY_LIMIT) : 0;
		const size_t whole = end ? end + 1 - in->data + size + strlen("\r\n") : SIZE_MAX;

		if (in->length >= whole) {
			buf_add(out, end + 1, size);
			buf_drop(in, whole);
			return size > 0;
		}
		if (channel_wait(channel, err) < 0)
			return error_set(err, EPIPE, "the daemon's reply broke off");
	}
}

static int join_chunks(struct channel *channel, struct error *err)
{
	struct buf whole = { 0 };
	int result;

	while ((result = client_read_chunk(channel, &whole, err)) > 0)
		;
	buf_free(&channel->in);
	channel->in = whole;
	return result;
}

static int read_json(struct channel *channel, json_object **reply, struct error *err)
{
	/* A daemon that refuses a request without reading it all ends with a reset. */
	if (file_read_fd(channel->fd, REPLY_LIMIT, &channel->in) < 0 && errno != ECONNRESET)
		return error_sys(err, "cannot read the daemon's reply");
	if (json_parse(channel->in.data, channel->in.length, reply, err) < 0)
		return error_wrap(err, "the daemon's reply");
	return 0;
}

/* Each reply ends with the connection. */
static int exchange_bytes(const char *method, const char *path, const char *body, size_t size,
			  bool upgrade, struct channel *channel, char **head, struct error *err)
{
	const char *end;

	*channel = (struct channel){ .fd = client_connect(true, err) };
	if (channel->fd < 0)
		return channel->fd;
	buf_printf(&channel->out,
		   "%s %s HTTP/1.1\r\nHost: sandboxd\r\nConnection: %s\r\n"
		   "Content-Length: %zu\r\n\r\n",
		   method, path, upgrade ? "Upgrade\r\nUpgrade: " CLIENT_SESSION_PROTOCOL : "close",
		   size);
	buf_add(&channel->out, body, size);
	channel_drain(channel, err);

	while (!(end = strstr(buf_text(&channel->in), "\r\n\r\n")))
		if (channel_wait(channel, err) < 0)
			return error_wrap(err, "no reply from the daemon");
	long status = strtol(after_prefix(channel->in.data, "HTTP/1.1 ") ?: "", NULL, 10);
	if (head)
		*head = xstrndup(channel->in.data, end - channel->in.data);
	buf_drop(&channel->in, end + 4 - channel->in.data);
	if (upgrade ? status == 101
		    : status / 100 == 2 || (head && strstr(*head, CLIENT_OUTCOME_HEADER)))
		return 0;

	autojson json_object *reply = NULL;
	if (read_json(channel, &reply, err) == 0 && message_error(reply, err) < 0)
		return -err->code;
	return error_set(err, EIO, "the daemon answered with HTTP status %ld", status);
}

static int exchange(const char *method, const char *path, json_object *body, bool upgrade,
		    struct channel *channel, char **head, struct error *err)
{
	const char *text = body ? json_text(body) : "";

	return exchange_bytes(method, path, text, strlen(text), upgrade, channel, head, err);
}

int client_upload(const char *method, const char *path, const struct buf *body, json_object **reply,
		  struct error *err)
{
	CLEANUP(channel_close) struct channel channel = { .fd = -1 };
	autojson json_object *unwanted = NULL;
	autofree char *head = NULL;

	if (exchange_bytes(method, path, body->data, body->length, false, &channel, &head, err) <
		    0 ||
	    (strstr(head, "\r\nTransfer-Encoding: chunked") && join_chunks(&channel, err) < 0))
		return -err->code;
	return read_json(&channel, reply ?: &unwanted, err);
}

int client_call(const char *method, const char *path, json_object *body, json_object **reply,
		struct error *err)
{
	autobuf struct buf text = { 0 };

	buf_add_text(&text, body ? json_text(body) : "");
	return client_upload(method, path, &text, reply, err);
}

int client_stream(const char *method, const char *path, json_object *body, struct channel *channel,
		  char **head, struct error *err)
{
	return exchange(method, path, body, false, channel, head, err);
}

int client_session(const char *method, const char *path, json_object *body, struct channel *channel,
		   struct error *err)
{
	return exchange(method, path, body, true, channel, NULL, err);
}

char *client_header(const char *head, const char *name)
{
	autofree char *start = xasprintf("\r\n%s: ", name);
	const char *value = after_prefix(strstr(head, start) ?: "", start) ?: "";

	return xstrndup(value, strcspn(value, "\r"));
}

char *client_encode(const char *text)
{
	struct buf out = { 0 };

	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		buf_printf(&out, isalnum(*c) || strchr("-_.~", *c) ? "%c" : "%%%02X", *c);
	return buf_take_text(&out);
}
