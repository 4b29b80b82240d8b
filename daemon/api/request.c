#include "daemon/api/request.h"

#include <poll.h>
#include <sys/socket.h>
#include <uv.h>

#include "common/channel.h"
#include "daemon/api/http.h"

struct hangup {
	uv_poll_t watch;
	struct request *request;
	void (*hung_up)(struct request *request);
};

static void free_handle(uv_handle_t *handle)
{
	free(handle);
}

static void stop_watching(struct request *request)
{
	if (request->hangup)
		uv_close((uv_handle_t *)&take(request->hangup)->watch, free_handle);
}

struct request *request_new(struct exchange *exchange)
{
	struct request *request = xcalloc(1, sizeof *request);

	*request = (struct request){
		.query = json_object_new_object(), .fd = -1, .upload = -1, .exchange = exchange
	};
	return request;
}

struct request *request_inner(int connection, request_answered *answered, void *owner)
{
	struct request *request = request_new(NULL);

	request->fd = fcntl(connection, F_DUPFD_CLOEXEC, 0);
	request->answered = answered;
	request->owner = owner;
	return request;
}

void request_handle(struct request *inner, void (*handle)(struct request *request))
{
	struct error err;

	if (inner->fd >= 0) {
		handle(inner);
		return;
	}
	error_set(&err, EAGAIN, "the daemon is out of descriptors");
	request_fail(inner, &err);
}

struct request *request_on_behalf(const struct request *outer, request_answered *answered,
				  void *owner)
{
	struct request *request = request_inner(-1, answered, owner);

	request->peer = request_peer(outer);
	return request;
}

struct request *request_inner_session(const struct request *outer, int connection)
{
	struct request *request = request_new(NULL);

	request->session = true;
	request->fd = connection;
	request->peer = request_peer(outer);
	return request;
}

json_object *request_peer(const struct request *request)
{
	return json_object_get(request->peer) ?: channel_peer(request->fd);
}

static void destroy(struct request *request)
{
	stop_watching(request);
	close_fd(&request->fd);
	json_object_put(request->query);
	json_object_put(request->body);
	json_object_put(request->peer);
	close_fd(&request->upload);
	free(request->target);
	free(request->item);
	free(request);
}

static void answer_owner(struct request *request, struct answer answer, const struct error *err)
{
	request->answered(request->owner, &answer, err);
	json_object_put(answer.json);
	close_fd(&answer.file.fd);
	destroy(request);
}

int request_take_connection(struct request *request)
{
	int fd = take_fd(&request->fd);

	destroy(request);
	return fd;
}

/* A reply fits in the socket's buffer, unless the client stopped reading long ago. */
static void reply_in_session(struct request *request, json_object *message)
{
	struct channel channel = { .fd = request_take_connection(request) };

	channel_queue(&channel, message, NULL, 0);
	channel_flush(&channel);
	channel_close(&channel);
}

static void reply_with_json(struct request *request, unsigned status, json_object *body)
{
	http_send_json(request->exchange, status, body);
	json_object_put(body);
	destroy(request);
}

void request_reply(struct request *request, unsigned status, json_object *body)
{
	body = body ?: json_object_new_object();
	if (request->answered) {
		answer_owner(request, (struct answer){ body, .file.fd = -1 }, NULL);
		return;
	}
	if (!request->session) {
		reply_with_json(request, status, body);
		return;
	}

	json_object *message = message_reply(0, NULL);
	json_set(message, "result", body);
	reply_in_session(request, message);
}

void request_fail(struct request *request, const struct error *err)
{
	if (request->answered) {
		answer_owner(request, (struct answer){ .file.fd = -1 }, err);
		return;
	}
	if (request->session) {
		reply_in_session(request, message_reply(0, err));
		return;
	}

	json_object *body = json_object_new_object();
	json_set(body, "error", json_from_error(err));
	reply_with_json(request, json_error_status(err), body);
}

void request_reply_file(struct request *request, const struct request_file *file)
{
	if (request->answered) {
		answer_owner(request, (struct answer){ .file = *file }, NULL);
		return;
	}
	http_send_file(request->exchange, file);
	destroy(request);
}

/* A socket that is closed with a byte unread resets its peer, once that has read all the rest. */
int request_reply_stream(struct request *request, const char *type)
{
	int ends[2] = { -1, -1 };
	struct error err;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
	    write(ends[0], "", 1) != 1) {
		error_sys(&err, "cannot start the reply");
		close_fd(&ends[0]);
		close_fd(&ends[1]);
		request_fail(request, &err);
		return -1;
	}
	stop_watching(request);
	http_send_stream(request->exchange, type, ends[0], take_fd(&request->fd));
	destroy(request);
	return ends[1];
}

void request_finish_stream(int stream)
{
	recv(stream, &(char){ 0 }, 1, MSG_DONTWAIT);
}

static void on_disconnect(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	struct hangup hangup = *container_of(watch, struct hangup, watch);

	stop_watching(hangup.request);
	/* A client that has only finished sending still wants its answer. */
	if (poll(&(struct pollfd){ .fd = hangup.request->fd }, 1, 0) == 1)
		hangup.hung_up(hangup.request);
}

void request_on_hangup(struct request *request, void (*hung_up)(struct request *request))
{
	struct hangup *hangup = xcalloc(1, sizeof *hangup);

	*hangup = (struct hangup){ .request = request, .hung_up = hung_up };
	if (uv_poll_init(uv_default_loop(), &hangup->watch, request->fd) < 0) {
		free(hangup);
		return;
	}
	request->hangup = hangup;
	uv_poll_start(&hangup->watch, UV_DISCONNECT, on_disconnect);
}

bool request_flag(const struct request *request, const char *name)
{
	const char *value = json_get_string(request->query, name, "0");

	return !streq(value, "0") && !streq(value, "false");
}

struct later {
	struct work work;
	struct request *request;
	struct answer answer;
	int (*produce)(const struct request *request, struct answer *answer, struct error *err);
};

static int produce_answer(struct work *work, struct error *err)
{
	struct later *later = container_of(work, struct later, work);

	return later->produce(later->request, &later->answer, err);
}

static void send_answer(struct work *work, const struct error *err)
{
	autofree struct later *later = container_of(work, struct later, work);
	struct answer *answer = &later->answer;
	UNUSED autofree void *context = later->request->context;

	if (err) {
		close_fd(&answer->file.fd);
		request_fail(later->request, err);
	} else if (answer->file.fd >= 0) {
		request_reply_file(later->request, &answer->file);
	} else {
		request_reply(later->request, 200, take(answer->json));
	}
	json_object_put(answer->json);
}

void request_answer_later(struct request *request, void *context,
			  int (*produce)(const struct request *request, struct answer *answer,
					 struct error *err))
{
	struct later *later = xcalloc(1, sizeof *later);

	*later = (struct later){ .request = request, .answer.file.fd = -1, .produce = produce };
	request->context = context;
	worker_start(&later->work, produce_answer, send_answer);
}

struct helper request_helper(const struct request *request, const char *program, const char *verb,
			     json_object *body)
{
	return (struct helper){ program, verb, body, .client = request->fd,
				.progress = request->session };
}
