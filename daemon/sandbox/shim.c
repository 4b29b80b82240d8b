#include "daemon/sandbox/shim.h"

#include <signal.h>
#include <sys/stat.h>
#include <uv.h>

#include "common/channel.h"
#include "common/handover.h"
#include "common/home.h"
#include "common/strv.h"
#include "daemon/audit/audit.h"
#include "daemon/sandbox/end.h"
#include "daemon/sandbox/later.h"
#include "daemon/sandbox/recover.h"

/* Longer than a guest is given to flush its volumes. */
#define DESTROY_PATIENCE_MS 10000

struct shim {
	uv_poll_t watch;
	uv_timer_t *overdue; /* once it has been told to destroy its sandbox */
	struct channel channel;
	struct sandbox *sandbox; /* NULL once it has ended */
	int64_t farewell;        /* the id of its "ended" message */
	unsigned references;     /* the handle, and each record that is being written for it */
};

struct pending_record {
	struct shim *shim;
	int64_t id;
};

static void free_handle(uv_handle_t *handle)
{
	free(handle);
}

static void on_reaped(uv_process_t *process, int64_t status UNUSED, int signal UNUSED)
{
	uv_close((uv_handle_t *)process, free_handle);
}

int shim_spawn(const struct sandbox *sandbox, int fd, struct error *err)
{
	autoclose int theirs = fd;
	autofree char *program = home_installed("lib/sandboxd/sandbox-shim");
	autofree char *id = xstrdup(sandbox->id);
	autostrv char **environment = home_environment();
	uv_stdio_container_t fds[] = {
		[STDERR_FILENO] = { UV_INHERIT_FD, .data.fd = STDERR_FILENO },
		[HANDOVER_FD] = { UV_INHERIT_FD, .data.fd = theirs },
	};
	const uv_process_options_t options = {
		.exit_cb = on_reaped,
		.file = program,
		.args = (char *[]){ program, id, NULL },
		.env = environment,
		.cwd = "/",
		.flags = UV_PROCESS_DETACHED,
		.stdio_count = ARRAY_LEN(fds),
		.stdio = fds,
	};
	uv_process_t *process = xcalloc(1, sizeof *process);
	int result = uv_spawn(uv_default_loop(), process, &options);

	if (result == 0)
		return 0;
	on_reaped(process, 0, 0);
	errno = -result;
	return error_sys(err, "cannot start %s", program);
}

static void release(struct shim *shim)
{
	if (--shim->references == 0)
		free(shim);
}

static void on_closed(uv_handle_t *handle)
{
	release((struct shim *)handle);
}

static void hang_up(struct shim *shim)
{
	if (shim->channel.fd < 0)
		return;
	uv_close((uv_handle_t *)&shim->watch, on_closed);
	channel_close(&shim->channel);
}

static void on_ready(uv_poll_t *watch, int status, int events);

static void flush(struct shim *shim)
{
	bool blocked = channel_flush(&shim->channel) == -EAGAIN;

	if (shim->sandbox)
		uv_poll_start(&shim->watch, UV_READABLE | (blocked ? UV_WRITABLE : 0), on_ready);
}

void shim_send(const struct sandbox *sandbox, json_object *message, const int *fds, size_t count)
{
	channel_queue(&sandbox->shim->channel, message, fds, count);
	flush(sandbox->shim);
}

void shim_hand_over(const struct sandbox *sandbox, int connection, json_object *process)
{
	json_object *message = message_new("session");

	json_set(message, "process", process);
	shim_send(sandbox, message, &connection, 1);
}

/* Under an engine we did not start it, and know its pid only by its own word. */
static bool holds_folder(pid_t pid, const char *folder)
{
	autofree char *path = xasprintf("/proc/%d/fd", pid);
	autodir DIR *listing = file_list(AT_FDCWD, path);
	struct stat wanted, held;

	if (!listing || pid == getpid() || stat(folder, &wanted) < 0)
		return false;
	for (const struct dirent *entry; (entry = file_next(listing));)
		if (fstatat(dirfd(listing), entry->d_name, &held, AT_NO_AUTOMOUNT) == 0 &&
		    held.st_dev == wanted.st_dev && held.st_ino == wanted.st_ino)
			return true;
	return false;
}

/* Its VMM and its brokers die with it. */
static void on_destroy_overdue(uv_timer_t *timer)
{
	const struct sandbox *sandbox = timer->data;
	const pid_t pid = (pid_t)json_get_int(sandbox->state, "shim_pid", 0);

	if (holds_folder(pid, sandbox->folder))
		kill(pid, SIGKILL);
}

void shim_destroy(const struct sandbox *sandbox)
{
	struct shim *shim = sandbox->shim;

	shim_send(sandbox, message_new("destroy"), NULL, 0);
	if (shim->overdue)
		return;
	shim->overdue = xcalloc(1, sizeof *shim->overdue);
	uv_timer_init(uv_default_loop(), shim->overdue);
	shim->overdue->data = shim->sandbox;
	uv_timer_start(shim->overdue, on_destroy_overdue, DESTROY_PATIENCE_MS, 0);
}

static void reply(struct shim *shim, int64_t id, const struct error *err)
{
	if (shim->channel.fd < 0)
		return;
	channel_queue(&shim->channel, message_reply(id, err), NULL, 0);
	flush(shim);
}

void shim_dismiss(struct shim *shim)
{
	if (!shim)
		return;
	reply(shim, shim->farewell, NULL);
	hang_up(shim);
}

/* Leaves the sandbox without a shim, and the connection unread. */
static struct sandbox *detach(struct shim *shim)
{
	struct sandbox *sandbox = take(shim->sandbox);

	uv_poll_stop(&shim->watch);
	if (shim->overdue)
		uv_close((uv_handle_t *)take(shim->overdue), free_handle);
	sandbox->shim = NULL;
	return sandbox;
}

static void on_state(struct shim *shim, struct message *message)
{
	struct sandbox *sandbox = shim->sandbox;
	struct error err;

	/* Only one that is being adopted can be later: a shim refuses a launch of another version.
	 */
	if (later_check_shim(message->body, &err) < 0 && !sandbox->busy && !sandbox->starter &&
	    LIST_EMPTY(&sandbox->enders)) {
		later_note(sandbox->id, &err);
		sandbox_free(detach(shim));
		hang_up(shim);
		recover_note_progress();
		return;
	}
	json_object_put(sandbox->state);
	sandbox->state = take(message->body);
	if (streq(sandbox_status(sandbox), "running")) {
		sandbox->has_run = true;
		if (sandbox->starter) {
			request_reply(take(sandbox->starter), 201, sandbox_describe(sandbox));
			/* For those that ask for the same sandbox. */
			if (!sandbox->busy)
				sandbox_resume(sandbox);
		}
	}
	recover_note_progress();
}

/* A batch may answer many of a shim's records, and the answers share one write. */
static void acknowledge(struct shim *shim, int64_t id)
{
	if (shim->channel.out.length == 0)
		uv_poll_start(&shim->watch, UV_READABLE | UV_WRITABLE, on_ready);
	buf_printf(&shim->channel.out, "{\"op\":\"reply\",\"id\":%lld}\n", (long long)id);
}

static void on_recorded(void *context, const struct error *err)
{
	autofree struct pending_record *record = context;

	/* Besides this record's, one reference is the handle's. */
	if (!err && record->shim->sandbox && record->shim->references > 2)
		acknowledge(record->shim, record->id);
	else
		reply(record->shim, record->id, err);
	release(record->shim);
}

static void on_record(struct shim *shim, struct message *message)
{
	json_object *entry =
		sandbox_audit_entry(shim->sandbox, json_get_string(message->body, "kind", ""));
	struct pending_record *record = xcalloc(1, sizeof *record);

	json_copy(entry, message->body, "host");
	*record = (struct pending_record){ shim, json_get_int(message->body, "id", 0) };
	shim->references++;
	(json_get_bool(message->body, "after") ? audit_after : audit_before)(entry, on_recorded,
									     record);
}

static void on_ended(struct shim *shim, struct message *message)
{
	shim->farewell = json_get_int(message->body, "id", 0);
	end_with_report(detach(shim), json_object_get(json_get(message->body, "report")), shim);
}

static void on_ready(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	static const struct {
		const char *op;
		void (*handle)(struct shim *shim, struct message *message);
	} handlers[] = { { "state", on_state }, { "record", on_record }, { "ended", on_ended } };
	struct shim *shim = (struct shim *)watch;
	automessage struct message message = { 0 };
	int filled = channel_fill(&shim->channel), found = 0;

	while (shim->sandbox && (found = channel_next(&shim->channel, &message)) > 0) {
		size_t i = 0;

		while (i < ARRAY_LEN(handlers) && !streq(handlers[i].op, message.op))
			i++;
		if (i < ARRAY_LEN(handlers))
			handlers[i].handle(shim, &message);
	}
	if (!shim->sandbox)
		return;
	if (found < 0 || (filled <= 0 && filled != -EAGAIN)) {
		end_without_shim(detach(shim));
		hang_up(shim);
	} else {
		flush(shim);
	}
}

int shim_connect(struct sandbox *sandbox, int fd, struct error *err)
{
	struct shim *shim = xcalloc(1, sizeof *shim);

	*shim = (struct shim){ .channel.fd = fd, .sandbox = sandbox, .references = 1 };
	errno = -uv_poll_init(uv_default_loop(), &shim->watch, fd);
	if (errno) {
		close_fd(&fd);
		free(shim);
		return error_sys(err, "cannot watch the shim");
	}
	sandbox->shim = shim;
	flush(shim);
	return 0;
}
