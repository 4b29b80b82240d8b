#include "runtime/shim/background.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "common/text.h"
#include "common/units.h"
#include "runtime/shim/output.h"
#include "runtime/shim/sandbox.h"

#define ID_BYTES 6

struct background {
	char id[2 * ID_BYTES + 1];
	json_object *description;
	struct process *process; /* until it has ended */
	bool announced;
	struct output log;
	int ended;
	TAILQ_ENTRY(background) entry;
};

static TAILQ_HEAD(, background) kept = TAILQ_HEAD_INITIALIZER(kept);
static size_t kept_count;

static void forget(struct background *exec)
{
	TAILQ_REMOVE(&kept, exec, entry);
	kept_count--;
	json_object_put(exec->description);
	close_fd(&exec->log.file);
	close_fd(&exec->ended);
	free(exec);
}

static int make_room(struct error *err)
{
	struct background *exec;

	if (kept_count < BACKGROUND_MOST_KEPT)
		return 0;
	TAILQ_FOREACH(exec, &kept, entry) {
		if (!exec->process) {
			forget(exec);
			return 0;
		}
	}
	return error_set(err, EAGAIN, "the sandbox is at its limit of %d execs in the background",
			 BACKGROUND_MOST_KEPT);
}

static int open_log(void)
{
	int fd = openat(sandbox.folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	return fd >= 0 || errno != EOPNOTSUPP ? fd : memfd_create("output", MFD_CLOEXEC);
}

int background_add(struct process *process, json_object *observed, struct error *err)
{
	uint8_t bytes[ID_BYTES];

	if (make_room(err) < 0)
		return -err->code;
	if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
		abort();

	struct background *exec = xcalloc(1, sizeof *exec);
	*exec = (struct background){ .process = process, .ended = eventfd(0, EFD_CLOEXEC) };
	TAILQ_INSERT_TAIL(&kept, exec, entry);
	kept_count++;
	if (output_start(&exec->log, open_log()) < 0 || exec->ended < 0) {
		error_sys(err, "cannot keep the exec's output");
		forget(exec);
		return -err->code;
	}

	text_to_hex(bytes, sizeof bytes, exec->id);
	exec->description = json_object_new_object();
	json_set_string(exec->description, "id", exec->id);
	json_set_string(exec->description, "status", "running");
	json_copy(exec->description, observed, "command");
	json_set_string(exec->description, "started", units_now().text);
	json_set_string(observed, "exec", exec->id);
	process->background = exec;
	return 0;
}

void background_note_created(struct process *process)
{
	struct peer *client = take(process->client);
	json_object *reply = message_reply(0, NULL);

	process->background->announced = true;
	json_set(reply, "result", json_object_get(process->background->description));
	client->process = NULL;
	peer_send(client, reply, NULL, 0);
}

void background_note_output(struct link_fd *end, const void *data, size_t size)
{
	const struct process_stream *stream = container_of(end, struct process_stream, end);
	struct background *exec = stream->process->background;

	if (exec)
		output_put(&exec->log, (uint32_t)(stream - stream->process->streams), data, size);
}

void background_note_end(struct process *process, const struct outcome *outcome)
{
	struct background *exec = take(process->background);

	if (!exec)
		return;
	if (!outcome || !exec->announced) {
		forget(exec);
		return;
	}
	exec->process = NULL;
	json_set_string(exec->description, "status", "ended");
	json_set_string(exec->description, "ended", units_now().text);
	outcome_describe(outcome, json_set_object(exec->description, "exit"));
	eventfd_write(exec->ended, 1);
	if (sandbox.phase != PHASE_UP)
		return;

	json_object *observed = json_object_new_object();
	json_set_string(observed, "exec", exec->id);
	record_after("exec.end", observed);
}

static void list(json_object *execs)
{
	const struct background *exec;

	TAILQ_FOREACH(exec, &kept, entry)
		if (exec->announced)
			json_object_array_add(execs, json_object_get(exec->description));
}

static int answer_about(struct peer *peer, const struct background *exec, json_object *reply,
			struct error *err)
{
	autoclose int log = fcntl(exec->log.file, F_DUPFD_CLOEXEC, 0);
	autoclose int ended = fcntl(exec->ended, F_DUPFD_CLOEXEC, 0);

	if (log < 0 || ended < 0)
		return error_sys(err, "cannot pass on the exec's output");
	json_set(reply, "result", json_object_get(exec->description));
	peer_send(peer, json_object_get(reply), (int[]){ take_fd(&log), take_fd(&ended) }, 2);
	return 0;
}

int background_answer(struct peer *peer, json_object *request, struct error *err)
{
	autojson json_object *reply = message_reply(json_get_int(request, "id", 0), NULL);
	const char *id = json_get_string(request, "exec", NULL);
	const int64_t number = json_get_int(request, "signal", 0);
	const struct background *exec;

	if (!id) {
		list(json_set_array(json_set_object(reply, "result"), "execs"));
		peer_send(peer, take(reply), NULL, 0);
		return 0;
	}
	TAILQ_FOREACH(exec, &kept, entry)
		if (exec->announced && streq(exec->id, id))
			break;
	if (!exec) {
		error_set(err, ENOENT, "%s has no exec %.40s", sandbox.plan.name, id);
		return error_hint(err, "see: sandboxctl execs %s", sandbox.plan.name);
	}
	if (number > 0 && number < NSIG)
		process_signal(exec->process,
			       (struct wire_signal){ (uint32_t)number, .to_all = 1 });
	return answer_about(peer, exec, reply, err);
}
