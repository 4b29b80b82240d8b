/* Routes about sandboxes. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/output.h"
#include "common/units.h"
#include "daemon/api/routes.h"
#include "daemon/sandbox/end.h"
#include "daemon/sandbox/launch.h"
#include "daemon/sandbox/shim.h"

void api_run(struct request *request)
{
	launch_new(request, LAUNCH_ATTACHED);
}

void api_create_sandbox(struct request *request)
{
	launch_new(request, LAUNCH_DETACHED);
}

void api_list_sandboxes(struct request *request)
{
	json_object *body = json_object_new_object();
	json_object *list = json_set_array(body, "sandboxes");

	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		if (sandbox->facts)
			json_object_array_add(list, sandbox_summarise(sandbox));
	request_reply(request, 200, body);
}

void api_inspect_sandbox(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (sandbox)
		request_reply(request, 200, sandbox_describe(sandbox));
}

void api_remove_sandbox(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	struct error err;

	if (!sandbox)
		return;
	if (sandbox->shim && !request_flag(request, "force")) {
		error_set(&err, EBUSY, "%s is running", sandbox->plan.name);
		error_hint(&err, "to kill and remove it: sandboxctl rm -f %s", sandbox->plan.name);
		request_fail(request, &err);
		return;
	}
	end_remove(sandbox, request);
}

void api_exec(struct request *request)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	CLEANUP(plan_process_free) struct plan_process process = { 0 };
	struct error err;

	if (!sandbox)
		return;
	if (sandbox_check_running(sandbox, &err) < 0 ||
	    plan_process_from_json(request->body, &process, &err) < 0 ||
	    plan_complete_exec(&sandbox->plan, &process, &err) < 0) {
		request_fail(request, &err);
		return;
	}
	shim_hand_over(sandbox, request_take_connection(request), plan_process_to_json(&process));
}

/* The header is the shim's. What follows it is sent on unread. */
static int open_logs(const struct sandbox *sandbox, const char *from, struct request_file *file,
		     struct error *err)
{
	autofree char *path = xasprintf("%s/" OUTPUT_FILE, sandbox->folder);
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct output_header header;
	struct stat status;
	uint64_t wanted;

	if (!units_parse_uint(from, INT64_MAX, &wanted))
		return error_set(err, EINVAL, "\"from\" must be an offset");
	if (fd < 0 || read(fd, &header, sizeof header) != sizeof header || fstat(fd, &status) < 0)
		return error_set(err, EAGAIN, "%s has no log yet", sandbox->plan.name);
	if (header.version != OUTPUT_VERSION)
		return error_set(err, EPROTONOSUPPORT, "%s is from a later release", path);

	uint64_t end = status.st_size;
	uint64_t offset = MIN(wanted < header.first || wanted > end ? header.first : wanted, end);
	*file = (struct request_file){ take_fd(&fd), offset, end - offset,
				       "application/octet-stream" };
	return 0;
}

void api_read_logs(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);
	struct request_file file;
	struct error err;
	char offset[24];

	if (!sandbox)
		return;
	if (open_logs(sandbox, json_get_string(request->query, "from", "0"), &file, &err) < 0) {
		request_fail(request, &err);
		return;
	}
	snprintf(offset, sizeof offset, "%" PRIu64, file.offset);
	file.header = OUTPUT_OFFSET_HEADER;
	file.value = offset;
	request_reply_file(request, &file);
}
