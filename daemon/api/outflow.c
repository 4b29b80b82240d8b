#include "daemon/api/outflow.h"

#include <poll.h>
#include <sys/socket.h>
#include <uv.h>

#include "daemon/api/http.h"

#define BLOCK (64 * KIB)

struct outflow {
	struct MHD_Connection *connection;
	struct side {
		uv_poll_t watch;
		int fd;
	} source, client;
	unsigned open_handles;
	bool suspended, abandoned;
};

static void wake(struct outflow *outflow)
{
	uv_poll_stop(&outflow->source.watch);
	if (outflow->suspended)
		http_resume(outflow->connection);
	outflow->suspended = false;
}

static void on_data(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	wake(watch->data);
}

/* A client that has only finished sending still wants its answer. */
static void on_disconnect(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	struct outflow *outflow = watch->data;

	uv_poll_stop(watch);
	outflow->abandoned = poll(&(struct pollfd){ .fd = outflow->client.fd }, 1, 0) == 1;
	wake(outflow);
}

static ssize_t give(void *context, uint64_t position UNUSED, char *data, size_t size)
{
	struct outflow *outflow = context;
	const ssize_t count = recv(outflow->source.fd, data, size, MSG_DONTWAIT);

	if (outflow->abandoned || (count < 0 && errno != EAGAIN))
		return MHD_CONTENT_READER_END_WITH_ERROR;
	if (count >= 0)
		return count ?: MHD_CONTENT_READER_END_OF_STREAM;
	if (!outflow->suspended)
		MHD_suspend_connection(outflow->connection);
	outflow->suspended = true;
	uv_poll_start(&outflow->source.watch, UV_READABLE, on_data);
	return 0;
}

static void on_closed(uv_handle_t *handle)
{
	struct outflow *outflow = handle->data;

	if (--outflow->open_handles == 0)
		free(outflow);
}

static void release(void *context)
{
	struct outflow *outflow = context;
	struct side *sides[] = { &outflow->source, &outflow->client };

	for (size_t i = 0; i < ARRAY_LEN(sides); i++) {
		uv_close((uv_handle_t *)&sides[i]->watch, on_closed);
		close_fd(&sides[i]->fd);
	}
}

struct MHD_Response *outflow_new(struct MHD_Connection *connection, int source, int client)
{
	struct outflow *outflow = xcalloc(1, sizeof *outflow);
	struct side *sides[] = { &outflow->source, &outflow->client };

	*outflow = (struct outflow){ connection, .source.fd = source, .client.fd = client };
	for (size_t i = 0; i < ARRAY_LEN(sides); i++, outflow->open_handles++) {
		/* For a socket that is new to the loop, only a lack of memory fails. */
		if (uv_poll_init(uv_default_loop(), &sides[i]->watch, sides[i]->fd) < 0)
			abort();
		sides[i]->watch.data = outflow;
	}
	uv_poll_start(&outflow->client.watch, UV_DISCONNECT, on_disconnect);

	struct MHD_Response *response =
		MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK, give, outflow, release);
	if (!response)
		release(outflow);
	return response;
}
