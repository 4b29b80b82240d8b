#include "daemon/api/http.h"

#include <microhttpd.h>
#include <strings.h>
#include <uv.h>

#include "common/client.h"
#include "common/text.h"
#include "common/units.h"
#include "daemon/api/routes.h"

#define MAX_CONNECTIONS 2048
#define STALL_SECONDS 30

/* A request as libmicrohttpd sees it. */
struct exchange {
	struct MHD_Connection *connection;
	struct buf upload;
	bool oversized, suspended;
	const struct route *route;
	struct request *upgrading;
	struct MHD_Response *response;
	unsigned status; /* set once there is an answer */
};

static struct MHD_Daemon *server;
static uv_poll_t watch;
static uv_timer_t timer;
static bool has_upgraded; /* the library closes its own descriptor only in its next run */

/* The timer runs only while a connection could stall, so an idle daemon never wakes. */
static void run_server(uv_timer_t *handle UNUSED)
{
	MHD_UNSIGNED_LONG_LONG timeout;

	do {
		has_upgraded = false;
		MHD_run(server);
	} while (has_upgraded);
	if (MHD_get_timeout(server, &timeout) == MHD_YES)
		uv_timer_start(&timer, run_server, timeout, 0);
	else
		uv_timer_stop(&timer);
}

static void on_readable(uv_poll_t *handle UNUSED, int status UNUSED, int events UNUSED)
{
	run_server(NULL);
}

static void answer(struct exchange *exchange, unsigned status, struct MHD_Response *response,
		   const char *type)
{
	if (response)
		MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	exchange->response = response;
	exchange->status = status;
	if (exchange->suspended) {
		exchange->suspended = false;
		MHD_resume_connection(exchange->connection);
		uv_timer_start(&timer, run_server, 0, 0);
	}
}

void http_send_json(struct exchange *exchange, unsigned status, json_object *body)
{
	autofree char *clean = text_to_utf8_json(json_text(body));
	char *text = xasprintf("%s\n", clean);

	answer(exchange, status,
	       MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE),
	       "application/json");
}

void http_send_file(struct exchange *exchange, const struct request_file *file)
{
	struct MHD_Response *response =
		MHD_create_response_from_fd_at_offset64(file->size, file->fd, file->offset);

	if (response && file->header)
		MHD_add_response_header(response, file->header, file->value);
	answer(exchange, file->status ?: MHD_HTTP_OK, response, file->type);
}

/* From here on the connection is ours alone. */
static void on_upgraded(void *unused UNUSED, struct MHD_Connection *connection UNUSED, void *state,
			const char *early UNUSED, size_t early_size UNUSED,
			MHD_socket socket UNUSED, struct MHD_UpgradeResponseHandle *handle)
{
	struct exchange *exchange = state;
	struct request *request = take(exchange->upgrading);

	request->session = true;
	exchange->route->handle(request);
	MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
	has_upgraded = true;
}

static enum MHD_Result add_to_query(void *query, enum MHD_ValueKind kind UNUSED, const char *key,
				    const char *value)
{
	json_set_string(query, key, value ?: "");
	return MHD_YES;
}

static int read_request(struct exchange *exchange, const char *method, const char *path,
			bool upgrade, struct request *request, struct error *err)
{
	const union MHD_ConnectionInfo *info =
		MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD);

	MHD_get_connection_values(exchange->connection, MHD_GET_ARGUMENT_KIND, add_to_query,
				  request->query);
	if (exchange->oversized)
		return error_set(err, EFBIG, "the request is over the limit of %s",
				 units_size(HTTP_MAX_BODY).text);
	if (routes_find(method, path, upgrade, &exchange->route, &request->target, err) < 0)
		return -err->code;
	if (exchange->upload.length > 0 &&
	    json_parse(exchange->upload.data, exchange->upload.length, &request->body, err) < 0)
		return error_wrap(err, "the request's body");
	request->fd = fcntl(info->connect_fd, F_DUPFD_CLOEXEC, 0);
	return request->fd < 0 ? error_sys(err, "cannot take the request") : 0;
}

static void dispatch(struct exchange *exchange, const char *method, const char *path)
{
	const char *protocol =
		MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, "Upgrade");
	bool upgrade = protocol && strcasecmp(protocol, CLIENT_SESSION_PROTOCOL) == 0;
	struct request *request = xcalloc(1, sizeof *request);
	struct error err;

	*request = (struct request){ .query = json_object_new_object(),
				     .fd = -1,
				     .exchange = exchange };
	int result = read_request(exchange, method, path, upgrade, request, &err);
	buf_free(&exchange->upload);

	if (result < 0) {
		request_fail(request, &err);
	} else if (!upgrade) {
		exchange->route->handle(request);
	} else {
		exchange->upgrading = request;
		exchange->status = MHD_HTTP_SWITCHING_PROTOCOLS;
		exchange->response = MHD_create_response_for_upgrade(on_upgraded, NULL);
		if (exchange->response)
			MHD_add_response_header(exchange->response, MHD_HTTP_HEADER_UPGRADE,
						CLIENT_SESSION_PROTOCOL);
	}
}

/* Called for the head, for each part of the body, at its end, and again after being resumed. */
static enum MHD_Result on_request(void *unused UNUSED, struct MHD_Connection *connection,
				  const char *path, const char *method, const char *version UNUSED,
				  const char *part, size_t *part_size, void **state)
{
	struct exchange *exchange = *state;

	if (!exchange) {
		*state = exchange = xcalloc(1, sizeof *exchange);
		exchange->connection = connection;
		return MHD_YES;
	}
	if (*part_size > 0) {
		exchange->oversized |= *part_size > HTTP_MAX_BODY - exchange->upload.length;
		if (!exchange->oversized)
			buf_add(&exchange->upload, part, *part_size);
		*part_size = 0;
		return MHD_YES;
	}

	if (!exchange->status)
		dispatch(exchange, method, path);
	if (exchange->status)
		return exchange->response ? MHD_queue_response(connection, exchange->status,
							       exchange->response)
					  : MHD_NO;
	exchange->suspended = true;
	MHD_suspend_connection(connection);
	return MHD_YES;
}

static void on_completed(void *unused UNUSED, struct MHD_Connection *connection UNUSED,
			 void **state, enum MHD_RequestTerminationCode code UNUSED)
{
	autofree struct exchange *exchange = take(*state);

	if (!exchange)
		return;
	if (exchange->upgrading)
		close(request_take_connection(exchange->upgrading));
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	buf_free(&exchange->upload);
}

int http_serve(int listener, struct error *err)
{
	file_set_blocking(listener, false);
	server = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE, 0, NULL, NULL,
		on_request, NULL, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_NOTIFY_COMPLETED,
		on_completed, NULL, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
		MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)STALL_SECONDS, MHD_OPTION_END);
	if (!server || uv_timer_init(uv_default_loop(), &timer) < 0 ||
	    uv_poll_init(uv_default_loop(), &watch,
			 MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd) < 0 ||
	    uv_poll_start(&watch, UV_READABLE, on_readable) < 0)
		return error_set(err, EIO, "cannot start the HTTP server");
	run_server(NULL);
	return 0;
}
