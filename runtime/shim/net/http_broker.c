#include "runtime/shim/net/http_broker.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "common/spawn.h"
#include "common/strv.h"
#include "common/text.h"
#include "common/wire_net.h"
#include "runtime/jail/jail.h"
#include "runtime/shim/net/http.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/programs.h"
#include "runtime/shim/record.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

/* A broker that reads its messages never has more waiting than this. */
#define MAX_BACKLOG (HTTP_SECRET_MAX_VALUES + HTTP_MAX_SECRETS + 2 * WIRE_MAX_FLOWS)

/* Just beyond the uids of sandboxes, so that no VMM has the same. */
#define UID_OFFSET 0x08000000U

static void on_message(const struct http_message *message, int fd);
static void on_lost(void);

static struct {
	struct http_line line;
	pid_t pid; /* positive while one runs */
	int pidfd;
	bool ready, used;
	struct buf waiting; /* uint64_t[]: the keys of grants */
} broker = { { on_message, on_lost } };

static _Noreturn void become_broker(int line)
{
	const int fds[] = { -1, -1, -1, [HTTP_SHIM_FD] = line };
	char **args = NULL;
	struct error err;

	strv_add(&args, programs_path(PROGRAM_HTTP));
	strv_addf(&args, "%u", sandbox.uid + UID_OFFSET);
	strv_extend(&args, net_settings()->ca_files);
	if (cgroup_join(vmm_cgroup(), &err) == 0)
		programs_become(PROGRAM_HTTP, args, fds, ARRAY_LEN(fds));
	_exit(EXIT_FAILURE);
}

int http_broker_start(struct error *err)
{
	int ends[2];

	if (broker.pid > 0)
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start the HTTP broker");

	autoclose int theirs = ends[1];
	if (http_line_open(&broker.line, ends[0]) < 0)
		return error_sys(err, "cannot watch the HTTP broker");
	broker.pid = jail_fork(&broker.pidfd, err);
	if (broker.pid == 0)
		become_broker(theirs);
	if (broker.pid < 0) {
		http_line_close(&broker.line);
		return -err->code;
	}
	http_secret_tell_broker();
	return 0;
}

void http_broker_start_for(const struct grant *grant)
{
	struct error err;

	if (http_broker_start(&err) < 0)
		grants_started(grant, &err);
	else if (broker.ready)
		grants_started(grant, NULL);
	else
		buf_add(&broker.waiting, &grant->key, sizeof grant->key);
}

static void answer_grants(const struct error *err)
{
	for (uint64_t key; broker.waiting.length; buf_drop(&broker.waiting, sizeof key)) {
		memcpy(&key, broker.waiting.data, sizeof key);

		const struct grant *grant = grant_set_find(grants_live(), key);
		if (grant)
			grants_started(grant, err);
	}
}

void http_broker_send(const struct http_message *message, int fd)
{
	broker.used |= message->type == HTTP_FLOW;
	http_line_send(&broker.line, message, fd);
	if (broker.line.queued > MAX_BACKLOG)
		pidfd_send_signal(broker.pidfd, SIGKILL, NULL, 0);
}

/* Returns its status. */
static int end(void)
{
	http_note_broker_lost();
	pidfd_send_signal(broker.pidfd, SIGKILL, NULL, 0);

	int status = spawn_wait(broker.pid);
	http_line_close(&broker.line);
	close_fd(&broker.pidfd);
	broker.pid = 0;
	broker.ready = broker.used = false;
	return status;
}

void http_broker_stop(void)
{
	if (broker.pid > 0)
		end();
}

/* `why` is NULL if it ended by itself. */
static void fail(const char *why)
{
	/* A client reads the CA before it connects, so waiting for the next flow would fail that
	 * one. */
	bool again = broker.ready && broker.used;
	int status = end();
	json_object *observed = json_object_new_object();
	struct error err;

	if (why)
		error_set(&err, EIO, "the HTTP broker failed: %s", why);
	else
		error_set(&err, EIO, "the HTTP broker ended with status %d", status);
	json_set(observed, "error", json_from_error(&err));
	record_after("http.failed", observed);
	if (!broker.waiting.length)
		peer_notify(err.message, "its flows have ended; programs must load the CA afresh");
	answer_grants(&err);
	if (again && http_broker_start(&err) < 0)
		error_print(&err);
}

static void on_lost(void)
{
	fail(NULL);
}

static void on_message(const struct http_message *message, int fd)
{
	struct error err;

	close_fd(&fd);
	if (broker.ready) {
		if (!http_note_message(message))
			fail("it sent a message out of turn");
	} else if (message->type == HTTP_READY && net_set_certificate(message->text, &err) == 0) {
		broker.ready = true;
		answer_grants(NULL);
	} else {
		/* It has read nothing yet, so this holds no secret. */
		autofree char *why = text_escape(message->text);

		fail(why);
	}
}
