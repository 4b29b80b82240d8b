#include "runtime/shim/checkpoint/portable.h"
#include "common/scratch.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/handover.h"
#include "common/text.h"
#include "common/units.h"
#include "common/wire_portable.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

#define WINDOW (4 * MIB)
/* With a whole CPU: so long, and a second for each so many bytes that may have to be moved. */
#define PATIENCE_MS 120000
#define SLOWEST_RATE (4 * MIB)

/* One at a time. */
static struct {
	enum wire_type type; /* 0 for none */
	struct link_stream data, report;
	int tools, dump;
	off_t offset;  /* in whichever is being sent */
	uint64_t room; /* for more of a dump */
	uint64_t limit;
	struct buf reason;
	bool succeeded;       /* says the guest */
	struct error failure; /* on our side, if it has a code */
	struct timer overdue, unpacked;
	struct record record;
	uint64_t peer;
	int64_t id;
} job = { .tools = -1, .dump = -1 };

static bool launched_to_restore, restore_is_due;

static void clear(void)
{
	link_stream_close(&job.data);
	link_stream_close(&job.report);
	record_cancel(&job.record);
	loop_cancel(&job.overdue);
	loop_cancel(&job.unpacked);
	close_fd(&job.tools);
	close_fd(&job.dump);
	buf_free(&job.reason);
	memset(&job, 0, sizeof job);
	job.tools = job.dump = -1;
}

/* `err` is NULL for success. */
static void conclude(struct error *err)
{
	struct outcome outcome;

	if (job.type == WIRE_DUMP) {
		json_object *reply = message_reply(job.id, err);

		json_set(reply, "placeholders", http_secret_placeholders());
		peer_send_to(job.peer, reply);
	} else if (err) {
		error_wrap(err, "cannot restore the portable checkpoint");
		outcome = outcome_failure(err);
		outcome.from_guest = job.reason.length > 0;
		sandbox_stop(outcome);
	}
	clear();
}

static void on_done(struct link_stream *stream UNUSED)
{
	struct error err;

	if (job.failure.code) {
		err = job.failure;
		conclude(&err);
	} else if (job.report.link) {
		return;
	} else if (job.reason.length) {
		autofree char *reason = text_escape_bytes(job.reason.data, job.reason.length);

		error_set(&err, EINVAL, "the guest says: %s", reason);
		conclude(&err);
	} else if (job.data.cut || job.report.cut) {
		error_set(&err, ESRCH, "the sandbox ended meanwhile");
		conclude(&err);
	} else if (!job.succeeded) {
		error_set(&err, EIO, "the guest gave up, and did not say why");
		conclude(&err);
	} else if (job.type == WIRE_DUMP && !job.data.link) {
		conclude(NULL);
	}
}

static ssize_t fail_stream(struct link_stream *stream)
{
	link_stream_abort(stream);
	errno = EIO;
	return -1;
}

static ssize_t read_data(struct link_stream *stream, void *data, size_t size)
{
	ssize_t count = job.tools < 0 ? 0 : pread(job.tools, data, size, job.offset);

	if (count == 0 && job.tools >= 0) {
		close_fd(&job.tools);
		job.offset = 0;
	}
	if (count == 0 && job.type == WIRE_RESTORE)
		count = pread(job.dump, data, size, job.offset);
	if (count < 0) {
		error_sys(&job.failure, "cannot read the dump");
		return fail_stream(stream);
	}
	job.offset += count;
	return count;
}

static ssize_t write_data(struct link_stream *stream, const void *data, size_t size)
{
	if (size > job.room) {
		error_set(&job.failure, EDQUOT, "the dump is larger than the %s that it may take",
			  units_size(job.limit).text);
		return fail_stream(stream);
	}
	if (file_write_all(job.dump, data, size) < 0) {
		error_sys(&job.failure, "cannot write the dump");
		return fail_stream(stream);
	}
	job.room -= size;
	return (ssize_t)size;
}

static void on_unpacked(struct timer *timer UNUSED)
{
	process_create_main();
}

static ssize_t write_report(struct link_stream *stream UNUSED, const void *data, size_t size)
{
	if (*(const char *)data || job.succeeded || job.reason.length) {
		buf_add(&job.reason, data, MIN(size, WIRE_MAX_REASON - job.reason.length));
		return (ssize_t)size;
	}
	job.succeeded = true;
	if (job.type == WIRE_RESTORE) {
		restore_is_due = false;
		loop_after(&job.unpacked, 0, on_unpacked);
	}
	return 1;
}

static void on_overdue(struct timer *timer UNUSED)
{
	struct error err;

	error_set(&err, ETIMEDOUT, "the guest took too long");
	conclude(&err);
}

static void begin(uint64_t bytes)
{
	static const struct link_stream_ops data_ops = { read_data, write_data, .done = on_done };
	static const struct link_stream_ops report_ops = { .write = write_report, .done = on_done };
	static uint32_t count;
	const uint32_t id = count++, flags = sandbox.persistent ? WIRE_PERSISTENT : 0;
	const uint64_t patience = PATIENCE_MS + bytes / SLOWEST_RATE * 1000;

	link_send(&sandbox.link, job.type, id, &flags, job.type == WIRE_RESTORE ? sizeof flags : 0);
	link_stream_open(&sandbox.link, &job.data, wire_portable_data(id),
			 LINK_SEND | (job.type == WIRE_DUMP ? LINK_RECEIVE : 0), WINDOW, &data_ops);
	link_stream_open(&sandbox.link, &job.report, wire_portable_report(id), LINK_RECEIVE, KIB,
			 &report_ops);
	loop_after(&job.overdue,
		   patience * 1000 / MIN(sandbox.plan.policy.ceilings.millicpus, 1000), on_overdue);
}

static int check_dumpable(struct error *err)
{
	/* To run CRIU in a guest is to run a command there. */
	if (sandbox.plan.sealed || sandbox.plan.engine.id) {
		error_set(err, EPERM, "%s, so CRIU cannot be run in it",
			  sandbox.plan.engine.id ? "it is an engine's container"
						 : "the sandbox is sealed");
		return error_hint(err,
				  "a checkpoint that is not portable needs nothing of the guest");
	}
	if (!process_main_runs() || vmm_is_paused())
		return error_set(err, ESRCH, "the sandbox is not running");
	return job.type ? error_set(err, EBUSY, "another dump is under way") : 0;
}

static void on_recorded(struct record *record UNUSED, const struct error *failure)
{
	const struct ceilings *ceilings = &sandbox.plan.policy.ceilings;
	struct error err;

	if (failure) {
		err = *failure;
		conclude(&err);
	} else {
		begin(ceilings->memory + ceilings->disk);
	}
}

int portable_dump(uint64_t peer, struct message *message, struct error *err)
{
	if (message->fd_count != 2)
		return error_set(err, EPROTO, "a dump needs the tools and a file");
	if (check_dumpable(err) < 0)
		return -err->code;
	job.peer = peer;
	job.id = json_get_int(message->body, "id", 0);
	job.room = job.limit = MAX(json_get_int(message->body, "limit", 0), 0);
	job.tools = take_fd(&message->fds[0]);
	job.dump = take_fd(&message->fds[1]);
	job.type = WIRE_DUMP;

	json_object *observed = json_object_new_object();
	json_copy(observed, message->body, "tools");
	json_copy(observed, message->body, "by");
	record_before(&job.record, "dump", observed, on_recorded);
	return 0;
}

void portable_note_peer_gone(uint64_t peer)
{
	if (job.type == WIRE_DUMP && job.peer == peer)
		clear();
}

int portable_note_launch(struct message *launch, struct error *err)
{
	int64_t first = json_get_int(json_get(launch->body, "machine"), "portable", 0);

	if (first == 0)
		return 0;
	if (first < 0 || first > (int64_t)launch->fd_count - 2)
		return error_set(err, EPROTO, "the launch names a dump that it did not bring");
	job.tools = take_fd(&launch->fds[first]);
	job.dump = take_fd(&launch->fds[first + 1]);
	http_secret_inherit_placeholders(
		json_get(json_get(launch->body, "machine"), "placeholders"));
	launched_to_restore = restore_is_due = true;
	return 0;
}

bool portable_ready(void)
{
	struct stat dump = { 0 };

	if (restore_is_due && !job.type) {
		fstat(job.dump, &dump);
		/* Our own timer takes over, which allows for the dump's size. */
		sandbox_note_booted();
		job.type = WIRE_RESTORE;
		begin(dump.st_size);
	}
	return !restore_is_due;
}

void portable_note_created(bool succeeded)
{
	struct error err;

	if (job.type != WIRE_RESTORE || !succeeded)
		return;
	conclude(scratch_replace(sandbox.folder, FILE_NEW_SCRATCH, &err) < 0 ? &err : NULL);
}

void portable_note_ended(void)
{
	if (launched_to_restore)
		unlinkat(sandbox.folder, FILE_NEW_SCRATCH, 0);
}
