/*
 * Syslog gets a message for each line: as RFC 5424 has it over a network, counted as RFC 6587 has
 * it over TCP, and in the traditional form on a local socket, which is all that journald reads.
 */
#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netdb.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>

#include "daemon/audit/chain.h"
#include "daemon/forward/sink.h"

#define PRIORITY (LOG_AUTHPRIV | LOG_INFO)
#define DEFAULT_PORT "514"
/* With its header, within the 8 KiB that rsyslog takes by default. */
#define DATAGRAM_LIMIT 7600
#define MSGID_LIMIT 32
#define POLL_MS 5

static int dial(int family, int type, const void *address, socklen_t size)
{
	const struct timeval patience = { SINK_PATIENCE_S };
	autoclose int fd = socket(family, type | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) < 0 ||
	    connect(fd, address, size) < 0)
		return -1;
	return take_fd(&fd);
}

static int dial_local(const char *path, struct error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if ((size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s", path) >=
	    sizeof address.sun_path)
		return error_set(err, ENAMETOOLONG, "the path is too long for a socket");

	int fd = dial(AF_UNIX, SOCK_DGRAM, &address, sizeof address);
	return fd < 0 ? error_sys(err, "cannot connect") : fd;
}

static int look_up(const char *url, int type, struct addrinfo **found, struct error *err)
{
	CURLU *parts = curl_url();
	char *host = NULL, *port = NULL;
	int result = EAI_NONAME;

	if (parts && !curl_url_set(parts, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME) &&
	    !curl_url_get(parts, CURLUPART_HOST, &host, 0)) {
		curl_url_get(parts, CURLUPART_PORT, &port, 0);
		host[strcspn(host, "]")] = '\0';
		result = getaddrinfo(host + (*host == '['), port ?: DEFAULT_PORT,
				     &(struct addrinfo){ .ai_socktype = type }, found);
	}
	curl_free(host);
	curl_free(port);
	curl_url_cleanup(parts);
	return result ? error_set(err, EIO, "cannot find its host and port: %s",
				  gai_strerror(result))
		      : 0;
}

static int dial_remote(const char *url, int type, struct error *err)
{
	struct addrinfo *found = NULL;
	int fd = -1;

	if (look_up(url, type, &found, err) < 0)
		return -err->code;
	for (const struct addrinfo *each = found; each && fd < 0; each = each->ai_next)
		fd = dial(each->ai_family, type, each->ai_addr, each->ai_addrlen);
	if (fd < 0)
		fd = error_sys(err, "cannot connect");
	freeaddrinfo(found);
	return fd;
}

static void add_local_header(struct buf *message)
{
	char stamp[32];
	struct tm parts;

	strftime(stamp, sizeof stamp, "%b %e %T", localtime_r(&(time_t){ time(NULL) }, &parts));
	buf_printf(message, "<%d>%s sandboxd: ", PRIORITY, stamp);
}

/* A head has no label, and is sent with no time. */
static void add_header(const struct chain_label *label, struct buf *message)
{
	const struct chain_text time = label ? label->time : (struct chain_text){ "-", 1 };
	const struct chain_text kind = label ? label->kind : (struct chain_text){ "head", 4 };
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof host - 1);
	for (char *c = host; *c; c++)
		if (!isgraph((unsigned char)*c))
			*c = '_';
	buf_printf(message, "<%d>1 %.*s %s sandboxd - %.*s - ", PRIORITY, (int)time.length,
		   time.text, *host ? host : "-", (int)MIN(kind.length, MSGID_LIMIT), kind.text);
}

/* Still JSON, and still a link of the chain, by which the whole record can be found. */
static void add_abridged(const struct chain_label *label, struct buf *message)
{
	buf_printf(message, "{\"v\":%d,\"seq\":%" PRIu64 ",\"time\":\"%.*s\",\"kind\":\"%.*s\"",
		   CHAIN_VERSION, label->seq, (int)label->time.length, label->time.text,
		   (int)label->kind.length, label->kind.text);
	if (label->sandbox.length > 0)
		buf_printf(message, ",\"sandbox\":\"%.*s\",\"name\":\"%.*s\"",
			   (int)label->sandbox.length, label->sandbox.text, (int)label->name.length,
			   label->name.text);
	buf_printf(message, ",\"abridged\":true%.*s", (int)label->links.length, label->links.text);
}

static int send_line(int fd, bool local, bool stream, const char *line, size_t length)
{
	autobuf struct buf message = { 0 };
	autobuf struct buf framed = { 0 };
	struct chain_label label;
	bool is_record = chain_peek(line, length, &label);

	if (local)
		add_local_header(&message);
	else
		add_header(is_record ? &label : NULL, &message);
	if (is_record && !stream && length > DATAGRAM_LIMIT)
		add_abridged(&label, &message);
	else
		buf_add(&message, line, length);

	if (stream)
		buf_printf(&framed, "%zu ", message.length);
	buf_add(&framed, message.data, message.length);
	for (ssize_t count; framed.length > 0; buf_drop(&framed, count))
		if ((count = send(fd, framed.data, framed.length, MSG_NOSIGNAL)) < 0)
			return -1;
	return 0;
}

/* Syslog acknowledges nothing. The best to be had is that the other end's kernel has it all. */
static int await_receipt(int fd)
{
	for (int waited = 0; waited < SINK_PATIENCE_S * 1000; waited += POLL_MS) {
		int unsent = 0, fault = 0;

		if (ioctl(fd, SIOCOUTQ, &unsent) < 0 ||
		    getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &(socklen_t){ sizeof fault }) < 0)
			return -1;
		errno = fault;
		if (fault || unsent == 0)
			return fault ? -1 : 0;
		usleep(POLL_MS * 1000);
	}
	errno = ETIMEDOUT;
	return -1;
}

int sink_syslog(json_object *target, const struct buf *lines, struct error *err)
{
	const char *url = json_get_string(target, "url", ""), *path = after_prefix(url, "unix://");
	bool stream = after_prefix(url, "tcp://");
	autoclose int fd = path ? dial_local(path, err)
				: dial_remote(url, stream ? SOCK_STREAM : SOCK_DGRAM, err);

	if (fd < 0)
		return fd;
	for (const char *line = lines->data, *end = line + lines->length, *newline;
	     (newline = memchr(line, '\n', end - line)); line = newline + 1)
		if (send_line(fd, path, stream, line, newline - line) < 0)
			return error_sys(err, "cannot send");
	return !path && await_receipt(fd) < 0 ? error_sys(err, "cannot send") : 0;
}
