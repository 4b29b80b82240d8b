/* Routes about the daemon itself and its audit log. */
#include <sys/mman.h>
#include <uv.h>

#include "daemon/api/routes.h"
#include "daemon/audit/commit.h"
#include "daemon/audit/reader.h"
#include "daemon/daemon.h"
#include "daemon/sandbox/sandbox.h"

#define JSON_LINES "application/x-ndjson"
/* Time for the reply to be sent. */
#define FAREWELL_MS 10

static json_object *describe(void)
{
	json_object *node = json_object_new_object();
	int64_t running = 0;

	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		running += sandbox->shim != NULL;
	json_set_string(node, "version", SANDBOXD_VERSION);
	json_set_int(node, "pid", getpid());
	json_set_string(node, "state", sandboxd.home.state);
	json_set_string(node, "audit_writes", commit_method());
	json_set_int(node, "running", running);
	return node;
}

void api_describe_node(struct request *request)
{
	request_reply(request, 200, describe());
}

static void on_farewell_sent(uv_timer_t *timer UNUSED)
{
	daemon_shut_down();
}

void api_shut_down(struct request *request)
{
	static uv_timer_t timer;

	request_reply(request, 200, describe());
	if (!timer.loop)
		uv_timer_init(uv_default_loop(), &timer);
	uv_timer_start(&timer, on_farewell_sent, FAREWELL_MS, 0);
}

struct log_reading {
	struct request *request;
	int (*produce)(const struct request *request, struct answer *answer, struct error *err);
};

static void on_log_settled(void *context, const struct error *err UNUSED)
{
	autofree struct log_reading *reading = context;

	request_answer_later(reading->request, audit_copy_extent(), reading->produce);
}

void api_answer_from_log(struct request *request,
			 int (*produce)(const struct request *request, struct answer *answer,
					struct error *err))
{
	struct log_reading *reading = xcalloc(1, sizeof *reading);

	*reading = (struct log_reading){ request, produce };
	audit_after(NULL, on_log_settled, reading);
}

static int copy_line(void *context, json_object *record UNUSED, const char *line, size_t length,
		     struct error *err)
{
	struct request_file *file = context;

	file->size += length;
	return file_write_all(file->fd, line, length) < 0
		       ? error_sys(err, "cannot gather the records")
		       : 0;
}

static int read_audit(const struct request *request, struct answer *answer, struct error *err)
{
	const char *sandbox = json_get_string(request->query, "sandbox", NULL);
	const struct audit_extent *extent = request->context;

	answer->file = (struct request_file){
		.fd = sandbox ? memfd_create("records", MFD_CLOEXEC)
			      : open(extent->path, O_RDONLY | O_CLOEXEC),
		.type = JSON_LINES,
	};
	if (answer->file.fd < 0)
		return error_sys(err, "cannot read %s", extent->path);
	if (sandbox)
		return audit_select(extent, sandbox, copy_line, &answer->file, err);
	answer->file.size = MIN(extent->size, (uint64_t)lseek(answer->file.fd, 0, SEEK_END));
	return 0;
}

void api_read_audit(struct request *request)
{
	api_answer_from_log(request, read_audit);
}

static int verify_audit(const struct request *request, struct answer *answer, struct error *err)
{
	const struct audit_extent *extent = request->context;

	answer->json = json_object_new_object();
	json_set_int(answer->json, "records", (int64_t)extent->head.seq);
	json_set_string(answer->json, "head", extent->head.hash);
	return audit_verify(extent, err);
}

void api_verify_audit(struct request *request)
{
	api_answer_from_log(request, verify_audit);
}
