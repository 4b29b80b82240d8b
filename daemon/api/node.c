/* Routes about the daemon itself. */
#include <sys/stat.h>
#include <uv.h>

#include "daemon/api/routes.h"
#include "daemon/audit/commit.h"
#include "daemon/daemon.h"
#include "daemon/sandbox/later.h"
#include "daemon/sandbox/sandbox.h"

/* Time for the reply to be sent. */
#define FAREWELL_MS 10

static json_object *describe(void)
{
	json_object *node = json_object_new_object();
	int64_t running = 0;
	struct stat program;

	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		running += sandbox->shim != NULL;
	json_set_string(node, "version", SANDBOXD_VERSION);
	json_set_int(node, "pid", getpid());
	json_set_string(node, "state", sandboxd.home.state);
	json_set_string(node, "audit_writes", commit_method());
	json_set_int(node, "running", running);
	json_set_bool(node, "replaced", stat("/proc/self/exe", &program) == 0 && !program.st_nlink);
	json_set(node, "left_alone", later_describe());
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
