/*
 * Routes that read and write one file in a guest, with the tools in its init. The file's bytes are
 * only moved, and all that we learn of a failure is an exit status.
 */
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>

#include "common/strv.h"
#include "common/units.h"
#include "daemon/api/exec.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/call.h"
#include "daemon/sandbox/shim.h"

#define STEP (64 * KIB)

struct transfer {
	struct work work;
	struct request *request;
	struct call call;
	char *what;    /* for an error */
	uint64_t left; /* of a read */
	int reply;
};

static void destroy(struct work *work, const struct error *err UNUSED)
{
	autofree struct transfer *transfer = container_of(work, struct transfer, work);

	call_close(&transfer->call);
	close_fd(&transfer->reply);
	free(transfer->what);
}

/* The guest chooses among these, and cannot make an error that looks like the host's. */
static int explain(const struct transfer *transfer, int64_t status, struct error *err)
{
	static const int known[][2] = {
		{ ENOENT, ENOMEDIUM }, { EACCES, EACCES },       { EPERM, EACCES },
		{ EROFS, EACCES },     { EISDIR, EINVAL },       { ENOTDIR, EINVAL },
		{ ELOOP, EINVAL },     { ENAMETOOLONG, EINVAL }, { ENOSPC, ENOSPC },
		{ EDQUOT, ENOSPC },    { EFBIG, EFBIG },         { EBUSY, EBUSY },
	};
	const char *cause = json_get_string(transfer->call.exit, "cause", "");

	if (streq(cause, "timeout"))
		return error_set(err, ETIMEDOUT, "%s: it reached its timeout", transfer->what);
	if (streq(cause, "killed") || streq(cause, "lease"))
		return error_set(err, ESRCH, "%s: the sandbox has ended", transfer->what);
	if (streq(cause, "rollback"))
		return error_set(err, ECANCELED, "%s: it was rolled back", transfer->what);
	/* So it is when the main command ends, which the guest may report only afterwards. */
	if (streq(cause, "signal") || streq(cause, "memory"))
		return error_set(err, ECANCELED, "%s: the guest killed the transfer (%s)",
				 transfer->what, cause);
	if (status == ENXIO)
		return error_set(err, EINVAL, "%s: it is not a regular file", transfer->what);
	for (size_t i = 0; i < ARRAY_LEN(known); i++) {
		if (known[i][0] != status)
			continue;
		errno = known[i][0];
		error_sys(err, "%s", transfer->what);
		err->code = known[i][1];
		return -err->code;
	}
	return error_set(err, EIO, "%s: the guest failed with status %" PRId64, transfer->what,
			 status);
}

static int await_end(struct work *work, struct error *err)
{
	struct transfer *transfer = container_of(work, struct transfer, work);
	automessage struct message message = { 0 };

	if (call_await(&transfer->call, "exit", &message, err) < 0)
		return -err->code;

	const int64_t status = json_get_int(transfer->call.exit, "code", -1);
	return status == 0 ? 0 : explain(transfer, status, err);
}

static int await_output(struct call *call, struct error *err)
{
	automessage struct message message = { 0 };
	int result;

	while ((result = call_next(call, call->streams[STDOUT_FILENO], &message, err)) > 0)
		if (!call->exit && message_error(message.body, err) < 0)
			return -err->code;
	return result;
}

/* A file that gives no byte has failed or is empty, and its exit says which. */
static int await_first_byte(struct work *work, struct error *err)
{
	struct call *call = &container_of(work, struct transfer, work)->call;

	if (await_output(call, err) < 0)
		return -err->code;

	struct pollfd output = { call->streams[STDOUT_FILENO], POLLIN };
	return poll(&output, 1, 0) == 1 && output.revents & POLLIN ? 0 : await_end(work, err);
}

static int send_file(struct work *work, struct error *err)
{
	struct transfer *transfer = container_of(work, struct transfer, work);
	autofree char *data = xcalloc(STEP, 1);

	for (ssize_t count = 1; count > 0; transfer->left -= count) {
		if (await_output(&transfer->call, err) < 0)
			return -err->code;
		count = read(transfer->call.streams[STDOUT_FILENO], data, STEP);
		if (count < 0 || (uint64_t)count > transfer->left ||
		    file_write_all(transfer->reply, data, count) < 0)
			return 0;
	}
	if (await_end(work, err) == 0)
		request_finish_stream(transfer->reply);
	return 0;
}

static void on_readable(struct work *work, const struct error *err)
{
	struct transfer *transfer = container_of(work, struct transfer, work);

	if (err)
		request_fail(transfer->request, err);
	else
		transfer->reply =
			request_reply_stream(transfer->request, "application/octet-stream");
	transfer->call.client = transfer->reply;
	if (transfer->reply < 0)
		destroy(work, NULL);
	else
		worker_start(work, send_file, destroy);
}

static void on_written(struct work *work, const struct error *err)
{
	struct transfer *transfer = container_of(work, struct transfer, work);

	if (err) {
		request_fail(transfer->request, err);
	} else {
		json_object *body = json_object_new_object();

		json_copy(body, transfer->request->query, "path");
		json_set_int(body, "size", transfer->call.fed);
		request_reply(transfer->request, 200, body);
	}
	destroy(work, NULL);
}

static int start_tool(struct transfer *transfer, const struct sandbox *sandbox, const char *verb,
		      uint64_t number, const char *last, struct error *err)
{
	struct request *request = transfer->request;
	const char *path = json_get_string(request->query, "path", "");
	autojson json_object *process = json_object_new_object();
	autoclose int connection =
		call_open(&transfer->call, take_fd(&request->upload), request->fd, err);
	autostrv char **args = NULL;
	json_object *message = NULL;

	if (connection < 0)
		return connection;
	if (!*path || strlen(path) >= PATH_MAX || path[strlen(path) - 1] == '/')
		return error_set(err, EINVAL, "\"path\" must name a file, in under 4 KiB");
	transfer->what = xasprintf("cannot %s %.300s in %s", verb, path, sandbox->plan.name);
	strv_add(&args, verb);
	strv_add(&args, path);
	strv_addf(&args, "%" PRIu64, number);
	strv_add(&args, last);
	json_set_strv(process, "args", args);
	json_set_bool(process, "tool", true);
	json_set_bool(process, "stdin", transfer->call.input >= 0);
	json_copy(process, request->query, "user");
	json_copy(process, request->query, "timeout");
	if (exec_describe(request, sandbox, process, &message, err) < 0)
		return -err->code;
	shim_send(sandbox, message, (int[]){ take_fd(&connection) }, 1);
	return 0;
}

static struct transfer *new_transfer(struct request *request)
{
	struct transfer *transfer = xcalloc(1, sizeof *transfer);

	*transfer = (struct transfer){ .request = request, .reply = -1 };
	return transfer;
}

void api_read_file(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	uint64_t offset, length;
	struct error err;

	if (!sandbox)
		return;

	const char *most = json_get_string(request->query, "length", "9223372036854775807");
	if (!units_parse_uint(json_get_string(request->query, "offset", "0"), INT64_MAX, &offset) ||
	    !units_parse_uint(most, INT64_MAX, &length)) {
		error_set(&err, EINVAL, "\"offset\" and \"length\" must be numbers of bytes");
		request_fail(request, &err);
		return;
	}

	struct transfer *transfer = new_transfer(request);
	transfer->left = length;
	if (start_tool(transfer, sandbox, "read", offset, most, &err) < 0)
		on_readable(&transfer->work, &err);
	else
		worker_start(&transfer->work, await_first_byte, on_readable);
}

static bool is_mode(const char *text)
{
	return *text && strlen(text) <= 4 && !text[strspn(text, "01234567")];
}

void api_write_file(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	struct stat upload = { 0 };
	struct error err;

	if (!sandbox)
		return;

	const char *mode = json_get_string(request->query, "mode", NULL);
	if (mode && !is_mode(mode)) {
		error_set(&err, EINVAL, "\"mode\" must be in octal, such as 644");
		request_fail(request, &err);
		return;
	}

	struct transfer *transfer = new_transfer(request);
	if (request->upload >= 0)
		fstat(request->upload, &upload);
	if (start_tool(transfer, sandbox, "write", upload.st_size, mode ?: "-", &err) < 0)
		on_written(&transfer->work, &err);
	else
		worker_start(&transfer->work, await_end, on_written);
}
