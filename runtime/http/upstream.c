#include "runtime/http/upstream.h"

#include <sys/socket.h>

#include "runtime/http/authority.h"
#include "runtime/http/secret.h"

/* With this much unsent to the guest, we stop reading from the server. */
#define REPLY_BACKLOG (64 * KIB)

int upstream_init(struct error *err)
{
	if (curl_global_sslset(CURLSSLBACKEND_OPENSSL, NULL, NULL) != CURLSSLSET_OK ||
	    curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return error_set(err, ENOTSUP, "it needs a libcurl that was built with OpenSSL");
	return 0;
}

/* libcurl's calls about the socket */

static curl_socket_t on_open(void *context, curlsocktype purpose UNUSED,
			     struct curl_sockaddr *address UNUSED)
{
	struct upstream *upstream = context;

	if (upstream->handed || upstream->fd < 0)
		return CURL_SOCKET_BAD;
	upstream->handed = true;
	return upstream->fd;
}

static int on_options(void *context UNUSED, curl_socket_t fd UNUSED, curlsocktype purpose UNUSED)
{
	return CURL_SOCKOPT_ALREADY_CONNECTED;
}

static int on_close(void *context, curl_socket_t fd UNUSED)
{
	struct upstream *upstream = context;

	loop_unwatch(&upstream->watch);
	/* The shim has a copy, so closing is not enough. */
	if (upstream->fd >= 0)
		shutdown(upstream->fd, SHUT_RDWR);
	close_fd(&upstream->fd);
	upstream->handed = false;
	return 0;
}

static CURLcode on_tls(CURL *easy UNUSED, void *context, void *unused UNUSED)
{
	return SSL_CTX_set1_verify_cert_store(context, authority_roots())
		       ? CURLE_OK
		       : CURLE_SSL_CACERT_BADFILE;
}

static int on_interest(CURL *easy UNUSED, curl_socket_t fd UNUSED, int what, void *context,
		       void *unused UNUSED)
{
	struct upstream *upstream = context;

	upstream->wanted = (what == CURL_POLL_IN || what == CURL_POLL_INOUT ? EPOLLIN : 0) |
			   (what == CURL_POLL_OUT || what == CURL_POLL_INOUT ? EPOLLOUT : 0);
	return 0;
}

/* libcurl's calls about the exchange */

static size_t on_line(char *line, size_t size UNUSED, size_t length, void *context)
{
	struct upstream *upstream = context;
	long status = 0;

	curl_easy_getinfo(upstream->easy, CURLINFO_RESPONSE_CODE, &status);
	if (reply_add_line(upstream->reply, status, line, length, &upstream->error) < 0)
		return CURL_WRITEFUNC_ERROR;
	return length;
}

static size_t on_body(char *bytes, size_t size UNUSED, size_t length, void *context)
{
	struct upstream *upstream = context;

	upstream->held = upstream->reply->out->length >= REPLY_BACKLOG;
	if (upstream->held)
		return CURL_WRITEFUNC_PAUSE;
	return reply_add_body(upstream->reply, bytes, length) < 0 ? CURL_WRITEFUNC_ERROR : length;
}

/* The guest's frames are a body of no stated length, which starts once the server has agreed. */
static bool has_more(const struct upstream *upstream)
{
	const struct request *request = upstream->request;

	if (!request->websocket)
		return !request->complete;
	return !upstream->server_done && !request->guest->ended;
}

static size_t on_upload(char *room, size_t size UNUSED, size_t length, void *context)
{
	struct upstream *upstream = context;
	struct request *request = upstream->request;

	if (request->expects_continue && !request->complete && !upstream->reply->started)
		buf_add_text(upstream->reply->out, "HTTP/1.1 100 Continue\r\n\r\n");
	request->expects_continue = false;

	length = MIN(length, request->body.length);
	if (length) {
		memcpy(room, request->body.data, length);
		buf_drop(&request->body, length);
		return length;
	}
	upstream->starved = has_more(upstream);
	if (upstream->starved)
		return CURL_READFUNC_PAUSE;
	return request->websocket && !upstream->server_done ? CURL_READFUNC_ABORT : 0;
}

/* Driving libcurl */

static void conclude(struct upstream *upstream, CURLcode result)
{
	const struct reply *reply = upstream->reply;

	if (result == CURLE_OK && reply_finish(upstream->reply) == 0) {
		upstream->state = UPSTREAM_DONE;
		return;
	}
	upstream->state = upstream->reused && !reply->head_bytes ? UPSTREAM_STALE : UPSTREAM_FAILED;
	upstream->unverified = result == CURLE_PEER_FAILED_VERIFICATION;
	if (!upstream->error.code)
		error_set(&upstream->error, EIO, "%s",
			  *upstream->detail    ? upstream->detail
			  : result == CURLE_OK ? "its reply was cut short"
					       : curl_easy_strerror(result));
	error_wrap(&upstream->error, "the request to %s failed", upstream->request->guest->name);
}

static void run(struct upstream *upstream, curl_socket_t fd, int events)
{
	int count;

	if (curl_multi_socket_action(upstream->multi, fd, events, &count) != CURLM_OK) {
		conclude(upstream, CURLE_FAILED_INIT);
		return;
	}

	const CURLMsg *message = curl_multi_info_read(upstream->multi, &count);
	if (message && message->msg == CURLMSG_DONE)
		conclude(upstream, message->data.result);
}

static void on_ready(struct watch *watch, uint32_t events)
{
	struct upstream *upstream = container_of(watch, struct upstream, watch);

	/* Between exchanges, a server has nothing to say but goodbye. */
	if (upstream->state != UPSTREAM_BUSY) {
		upstream_close(upstream);
		return;
	}
	if (events & (EPOLLERR | EPOLLHUP))
		events = watch->events;
	run(upstream, upstream->fd,
	    (events & EPOLLIN ? CURL_CSELECT_IN : 0) | (events & EPOLLOUT ? CURL_CSELECT_OUT : 0));
	upstream->changed(upstream);
}

static void on_timer(struct timer *timer)
{
	struct upstream *upstream = container_of(timer, struct upstream, timer);

	if (upstream->state != UPSTREAM_BUSY)
		return;
	run(upstream, CURL_SOCKET_TIMEOUT, 0);
	upstream->changed(upstream);
}

static int on_deadline(CURLM *multi UNUSED, long delay_ms, void *context)
{
	struct upstream *upstream = context;

	if (delay_ms < 0)
		loop_cancel(&upstream->timer);
	else
		loop_after(&upstream->timer, delay_ms, on_timer);
	return 0;
}

bool upstream_resume(struct upstream *upstream)
{
	/* libcurl has read the whole reply, but does not finish while its sending is paused. */
	bool just_done = !upstream->server_done && upstream->reply->started && !upstream->held &&
			 !(upstream->wanted & EPOLLIN);
	bool reads = upstream->held && !upstream->reply->out->length;
	bool sends = upstream->starved &&
		     (just_done || upstream->request->body.length || !has_more(upstream));

	if (!reads && !sends)
		return false;
	upstream->server_done |= just_done;
	upstream->held &= !reads;
	upstream->starved &= !sends;

	CURLcode result =
		curl_easy_pause(upstream->easy, (upstream->held ? CURLPAUSE_RECV : 0) |
							(upstream->starved ? CURLPAUSE_SEND : 0));
	if (result == CURLE_OK)
		run(upstream, CURL_SOCKET_TIMEOUT, 0);
	else
		conclude(upstream, result);
	return true;
}

void upstream_watch(struct upstream *upstream)
{
	uint32_t events = upstream->state == UPSTREAM_BUSY ? upstream->wanted : EPOLLIN;

	if (!events || !upstream->handed)
		loop_unwatch(&upstream->watch);
	else if (loop_watch(&upstream->watch, upstream->fd, events, on_ready) < 0)
		abort();
}

/* Setting up an exchange */

static void append(struct curl_slist **list, const char *line)
{
	*list = curl_slist_append(*list, line);
	if (!*list)
		abort();
}

static void list_headers(struct upstream *upstream, uint64_t secrets)
{
	/* Each would have the server send a secret in a form that we cannot find. */
	static const char *const obscuring[] = {
		"Accept-Encoding",          "Range", "If-Range", "Request-Range",
		"Sec-WebSocket-Extensions", NULL,
	};
	const struct request *request = upstream->request;

	HEADERS_FOREACH(header, &request->headers) {
		if (!request_forwards(request, header->name) ||
		    (upstream->reply->redact && headers_among(header->name, obscuring)))
			continue;

		autofree char *value =
			secret_insert(header->value, secrets, &upstream->reply->made);
		/* To libcurl, "Name;" is an empty header, and "Name:" removes one of its own. */
		autofree char *line = xasprintf("%s%s%s", header->name, *value ? ": " : ";", value);
		append(&upstream->headers, line);
	}
	append(&upstream->headers, "Accept:");
	append(&upstream->headers, "Expect:");
	if (request->websocket) {
		append(&upstream->headers, "Transfer-Encoding:");
		append(&upstream->headers, "Connection: Upgrade");
		append(&upstream->headers, "Upgrade: websocket");
	}
}

#define SET(option, value) (curl_easy_setopt(upstream->easy, CURLOPT_##option, value) == CURLE_OK)

static bool set_connection(struct upstream *upstream)
{
	const struct guest *guest = upstream->request->guest;
	bool brackets = strchr(guest->name, ':');
	autofree char *url =
		xasprintf("%s://%s%s%s:%u/", guest->tls ? "https" : "http", brackets ? "[" : "",
			  guest->name, brackets ? "]" : "", upstream->request->port);

	/* An address keeps libcurl from looking the name up. Nothing dials it. */
	append(&upstream->route, "::127.0.0.1:");
	/* libcurl 7.88 takes up a socket that is already connected only when this time is over. */
	if (!SET(HAPPY_EYEBALLS_TIMEOUT_MS, 0L))
		return false;
	return SET(URL, url) && SET(CONNECT_TO, upstream->route) && SET(PROXY, "") &&
	       SET(NOSIGNAL, 1L) && SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
	       SET(CONNECTTIMEOUT_MS, (long)upstream->patience_ms) &&
	       SET(OPENSOCKETFUNCTION, on_open) && SET(OPENSOCKETDATA, upstream) &&
	       SET(CLOSESOCKETFUNCTION, on_close) && SET(CLOSESOCKETDATA, upstream) &&
	       SET(SOCKOPTFUNCTION, on_options) && SET(SSL_CTX_FUNCTION, on_tls) &&
	       SET(CAINFO, NULL) && SET(CAPATH, NULL) && SET(SSL_VERIFYPEER, 1L) &&
	       SET(SSL_VERIFYHOST, 2L) && SET(SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
}

static bool set_exchange(struct upstream *upstream)
{
	const struct request *request = upstream->request;
	autofree char *target = xasprintf("%s%s", request->path, request->query);
	bool redact = upstream->reply->redact;

	return SET(NOBODY, (long)streq(request->method, "HEAD")) &&
	       (!(request->has_body || request->websocket) || SET(UPLOAD, 1L)) &&
	       SET(INFILESIZE_LARGE, (curl_off_t)(request->websocket ? -1 : request->length)) &&
	       SET(CUSTOMREQUEST, request->method) && SET(REQUEST_TARGET, target) &&
	       SET(HTTPHEADER, upstream->headers) && SET(HTTP_CONTENT_DECODING, (long)redact) &&
	       SET(ACCEPT_ENCODING, redact ? "identity" : NULL) &&
	       SET(ERRORBUFFER, upstream->detail) && SET(HEADERFUNCTION, on_line) &&
	       SET(HEADERDATA, upstream) && SET(WRITEFUNCTION, on_body) &&
	       SET(WRITEDATA, upstream) && SET(READFUNCTION, on_upload) &&
	       SET(READDATA, upstream) && SET(UPLOAD_BUFFERSIZE, 16L * 1024);
}

static bool make_multi(struct upstream *upstream)
{
	CURLM *multi = upstream->multi = curl_multi_init();

	return multi && !curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_interest) &&
	       !curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, upstream) &&
	       !curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_deadline) &&
	       !curl_multi_setopt(multi, CURLMOPT_TIMERDATA, upstream);
}

void upstream_start(struct upstream *upstream, uint64_t secrets)
{
	upstream->state = UPSTREAM_BUSY;
	upstream->reused = upstream->handed;
	upstream->held = upstream->starved = upstream->server_done = false;
	upstream->error.code = 0;
	upstream->detail[0] = '\0';
	upstream->easy = curl_easy_init();
	list_headers(upstream, upstream->request->guest->tls ? secrets : 0);

	if (upstream->easy && set_connection(upstream) && set_exchange(upstream) &&
	    (upstream->multi || make_multi(upstream)) &&
	    curl_multi_add_handle(upstream->multi, upstream->easy) == CURLM_OK)
		run(upstream, CURL_SOCKET_TIMEOUT, 0);
	else
		conclude(upstream, CURLE_FAILED_INIT);
}

void upstream_stop(struct upstream *upstream)
{
	if (upstream->easy && upstream->multi)
		curl_multi_remove_handle(upstream->multi, upstream->easy);
	curl_easy_cleanup(take(upstream->easy));
	curl_slist_free_all(take(upstream->headers));
	curl_slist_free_all(take(upstream->route));
	loop_cancel(&upstream->timer);
	upstream->state = UPSTREAM_IDLE;
}

void upstream_close(struct upstream *upstream)
{
	upstream_stop(upstream);
	if (upstream->multi)
		curl_multi_cleanup(take(upstream->multi));
	loop_cancel(&upstream->timer);
	on_close(upstream, upstream->fd);
}
