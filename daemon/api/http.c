#include "daemon/api/http.h"

#include <microhttpd.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <uv.h>

#include "common/client.h"
#include "common/text.h"
#include "common/units.h"
#include "daemon/api/door.h"
#include "daemon/api/half_close.h"
#include "daemon/api/outflow.h"
#include "daemon/api/query.h"
#include "daemon/api/routes.h"
#include "daemon/daemon.h"

#define LEAST_CONNECTIONS 2048
#define MOST_CONNECTIONS 16384
/* As many as a request holds at most, which is while it relays an exec. */
#define DESCRIPTORS_EACH 8

/* A request as libmicrohttpd sees it. */
struct exchange {
	struct MHD_Connection *connection;
	struct request *request; /* until its handler has it */
	const struct route *route;
	struct buf body;
	uint64_t received;
	struct error fault;
	bool has_head, upgrade, suspended;
	struct MHD_Response *response;
	unsigned status; /* set once there is an answer */
};

static struct MHD_Daemon *server;
static unsigned connection_limit;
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
	half_close_remind();
	if (MHD_get_timeout(server, &timeout) == MHD_YES)
		uv_timer_start(&timer, run_server, timeout, 0);
	else
		uv_timer_stop(&timer);
}

static void on_readable(uv_poll_t *handle UNUSED, int status UNUSED, int events UNUSED)
{
	run_server(NULL);
}

void http_resume(struct MHD_Connection *connection)
{
	MHD_resume_connection(connection);
	uv_timer_start(&timer, run_server, 0, 0);
}

static void answer(struct exchange *exchange, unsigned status, struct MHD_Response *response,
		   const char *type)
{
	if (response)
		MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
	exchange->response = response;
	exchange->status = status;
	if (exchange->suspended)
		http_resume(exchange->connection);
	exchange->suspended = false;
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

/* A client that is slow to read a stream holds up only that. */
void http_send_stream(struct exchange *exchange, const char *type, int source, int client)
{
	MHD_set_connection_option(exchange->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
	answer(exchange, MHD_HTTP_OK, outflow_new(exchange->connection, source, client), type);
}

/* From here on the connection is ours alone. */
static void on_upgraded(void *unused UNUSED, struct MHD_Connection *connection UNUSED, void *state,
			const char *early UNUSED, size_t early_size UNUSED,
			MHD_socket socket UNUSED, struct MHD_UpgradeResponseHandle *handle)
{
	struct exchange *exchange = state;
	struct request *request = take(exchange->request);

	request->session = true;
	exchange->route->handle(request);
	MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
	has_upgraded = true;
}

struct query_reading {
	json_object *query;
	const char *taken;
	struct error *err;
};

static enum MHD_Result add_to_query(void *context, enum MHD_ValueKind kind UNUSED, const char *key,
				    const char *value)
{
	const struct query_reading *reading = context;

	return query_add(reading->query, reading->taken, key, value, reading->err) == 0 ? MHD_YES
											: MHD_NO;
}

static const char *header(const struct exchange *exchange, const char *name)
{
	return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name) ?: "";
}

static int socket_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static bool is_upload(const struct exchange *exchange)
{
	return exchange->route && exchange->route->body == BODY_BYTES;
}

static int check_size(const struct exchange *exchange, uint64_t size, struct error *err)
{
	const uint64_t limit = is_upload(exchange) ? HTTP_MAX_UPLOAD : HTTP_MAX_BODY;

	return size <= limit ? 0
			     : error_set(err, EFBIG, "the request is over the limit of %s",
					 units_size(limit).text);
}

static int read_head(struct exchange *exchange, const char *method, const char *path,
		     struct error *err)
{
	struct request *request = exchange->request;

	exchange->upgrade = strcasecmp(header(exchange, "Upgrade"), CLIENT_SESSION_PROTOCOL) == 0;
	if (routes_find(method, path, exchange->upgrade, &exchange->route, request, err) < 0)
		return -err->code;
	MHD_get_connection_values(
		exchange->connection, MHD_GET_ARGUMENT_KIND, add_to_query,
		&(struct query_reading){ request->query, exchange->route->query, err });
	if (err->code || !is_upload(exchange))
		return -err->code;
	request->upload = openat(sandboxd.state, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (request->upload < 0 && errno == EOPNOTSUPP)
		request->upload = memfd_create("upload", MFD_CLOEXEC);
	return request->upload < 0 ? error_sys(err, "cannot hold the request's body") : 0;
}

static void read_part(struct exchange *exchange, const char *part, size_t size, struct error *err)
{
	exchange->received += size;
	if (check_size(exchange, exchange->received, err) < 0)
		buf_free(&exchange->body);
	else if (!is_upload(exchange))
		buf_add(&exchange->body, part, size);
	else if (file_write_all(exchange->request->upload, part, size) < 0)
		error_sys(err, "cannot hold the request's body");
}

static int read_end(struct exchange *exchange, struct error *err)
{
	struct request *request = exchange->request;
	const struct buf *body = &exchange->body;

	if (body->length > 0 &&
	    json_parse_request(body->data, body->length, &request->body, err) < 0)
		return error_wrap(err, "the request's body");
	if (exchange->route->body == BODY_NONE && request->body &&
	    json_object_object_length(request->body) > 0)
		return error_set(err, EINVAL, "%s %s takes no body", exchange->route->method,
				 exchange->route->path);
	request->fd = fcntl(socket_of(exchange->connection), F_DUPFD_CLOEXEC, 0);
	return request->fd < 0 ? error_sys(err, "cannot take the request") : 0;
}

static void refuse(struct exchange *exchange, const char *path)
{
	request_fail(take(exchange->request), &exchange->fault);
	if (exchange->response && exchange->status == MHD_HTTP_METHOD_NOT_ALLOWED) {
		autofree char *methods = routes_list_methods(path);

		MHD_add_response_header(exchange->response, MHD_HTTP_HEADER_ALLOW, methods);
	}
}

static void dispatch(struct exchange *exchange, const char *path)
{
	const bool faulty = exchange->fault.code || read_end(exchange, &exchange->fault) < 0;

	buf_free(&exchange->body);
	if (faulty) {
		refuse(exchange, path);
	} else if (!exchange->upgrade) {
		exchange->route->handle(take(exchange->request));
	} else {
		exchange->status = MHD_HTTP_SWITCHING_PROTOCOLS;
		exchange->response = MHD_create_response_for_upgrade(on_upgraded, NULL);
		if (exchange->response)
			MHD_add_response_header(exchange->response, MHD_HTTP_HEADER_UPGRADE,
						CLIENT_SESSION_PROTOCOL);
	}
}

/* The library would cut a path or a value short at a NUL, and so name something else. */
static void *on_first_line(void *unused UNUSED, const char *uri, struct MHD_Connection *connection)
{
	struct exchange *exchange = xcalloc(1, sizeof *exchange);

	exchange->connection = connection;
	exchange->request = request_new(exchange);
	if (uri && strstr(uri, "%00"))
		error_set(&exchange->fault, EINVAL, "the path or the query holds a NUL");
	return exchange;
}

/*
 * Called for the head, for each part of the body, at its end, and again after being resumed. A
 * fault waits for the end, so that the connection can go on, unless the body is too large to wait
 * for.
 */
static enum MHD_Result on_request(void *unused UNUSED, struct MHD_Connection *connection,
				  const char *path, const char *method, const char *version UNUSED,
				  const char *part, size_t *part_size, void **state)
{
	struct exchange *exchange = *state;
	struct error *fault = &exchange->fault;

	if (!exchange->has_head) {
		exchange->has_head = true;
		if (!fault->code)
			read_head(exchange, method, path, fault);
		if (check_size(exchange, strtoull(header(exchange, "Content-Length"), NULL, 10),
			       fault) == 0)
			return MHD_YES;
	} else if (*part_size > 0) {
		if (!fault->code)
			read_part(exchange, part, *part_size, fault);
		*part_size = 0;
		return MHD_YES;
	}

	if (!exchange->status && exchange->request)
		dispatch(exchange, path);
	if (exchange->status)
		return exchange->response ? MHD_queue_response(connection, exchange->status,
							       exchange->response)
					  : MHD_NO;
	exchange->suspended = true;
	MHD_suspend_connection(connection);
	return MHD_YES;
}

static void on_completed(void *unused UNUSED, struct MHD_Connection *connection, void **state,
			 enum MHD_RequestTerminationCode code)
{
	autofree struct exchange *exchange = take(*state);
	const bool stalled = code == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED;

	if (!exchange)
		return;
	/* The library closes such a connection without a word, and takes no reply for it. */
	if (exchange->request && !exchange->status &&
	    (stalled || code == MHD_REQUEST_TERMINATED_CLIENT_ABORT))
		door_refuse_unfinished(socket_of(connection), stalled);
	if (code == MHD_REQUEST_TERMINATED_COMPLETED_OK && !exchange->upgrade)
		MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT,
					  (unsigned)DOOR_STALL_SECONDS);
	if (exchange->request)
		close_fd(&(int){ request_take_connection(exchange->request) });
	if (exchange->response)
		MHD_destroy_response(exchange->response);
	buf_free(&exchange->body);
}

static int admit(int fd, struct error *err)
{
	const struct sockaddr address = { AF_UNIX };

	if (MHD_get_daemon_info(server, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections >=
	    connection_limit)
		return error_set(err, EAGAIN, "the daemon has its limit of %u connections",
				 connection_limit);
	/* It closes the connection if it fails. */
	MHD_add_connection(server, fd, &address, sizeof address.sa_family);
	uv_timer_start(&timer, run_server, 0, 0);
	return 0;
}

int http_serve(int listener, struct error *err)
{
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	connection_limit =
		MIN(MAX(files.rlim_cur / DESCRIPTORS_EACH, LEAST_CONNECTIONS), MOST_CONNECTIONS);
	server = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
			MHD_ALLOW_UPGRADE,
		0, NULL, NULL, on_request, NULL, MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
		MHD_OPTION_URI_LOG_CALLBACK, on_first_line, NULL, MHD_OPTION_NOTIFY_CONNECTION,
		half_close_note, NULL, MHD_OPTION_CONNECTION_LIMIT, connection_limit,
		MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)DOOR_STALL_SECONDS, MHD_OPTION_END);
	if (!server || uv_timer_init(uv_default_loop(), &timer) < 0 ||
	    uv_poll_init(uv_default_loop(), &watch,
			 MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd) < 0 ||
	    uv_poll_start(&watch, UV_READABLE, on_readable) < 0)
		return error_set(err, EIO, "cannot start the HTTP server");
	return door_open(listener, admit, err);
}
