#include "daemon/sandbox/recover.h"

#include <uv.h>

#include "common/channel.h"
#include "common/handover.h"
#include "common/output.h"
#include "common/text.h"
#include "daemon/audit/audit.h"
#include "daemon/audit/backlog.h"
#include "daemon/daemon.h"
#include "daemon/sandbox/end.h"
#include "daemon/sandbox/later.h"
#include "daemon/sandbox/shim.h"
#include "daemon/sandbox/workspace.h"

#define PATIENCE_MS 3000
#define PLAN_LIMIT (32 * MIB)

static void (*when_recovered)(void);
static uv_timer_t timer;

static void on_timer(uv_timer_t *handle UNUSED)
{
	/* A shim may have spooled something just before we reached it. */
	backlog_drain();
	take(when_recovered)();
}

void recover_note_progress(void)
{
	if (!when_recovered)
		return;
	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox))
		if (sandbox->stage == STAGE_ENDING || sandbox->busy ||
		    (sandbox->shim && !sandbox->state))
			return;
	uv_timer_start(&timer, on_timer, 0, 0);
}

static bool load_stopped(struct sandbox *sandbox)
{
	autofree char *path = xasprintf("%s/" FILE_STOPPED, sandbox->folder);
	autojson json_object *stored = NULL;
	struct error err;

	if (json_load_versioned(AT_FDCWD, path, MIB, HANDOVER_VERSION, &stored, &err) < 0)
		return false;
	sandbox->exit = json_object_get(json_get(stored, "exit"));
	sandbox->has_run = true;
	sandbox->stage = STAGE_STOPPED;
	return true;
}

/* A file that was never written, or that a power cut left empty, belongs to nothing that is kept.
 */
static bool is_leftover(const struct sandbox *sandbox)
{
	autofree char *path = xasprintf("%s/" FILE_SANDBOX, sandbox->folder);
	struct stat status;

	return stat(path, &status) < 0 ? errno == ENOENT : status.st_size == 0;
}

struct repair {
	struct work work;
	struct workspace workspace;
};

static int repair_project(struct work *work, struct error *err)
{
	return workspace_recover(&container_of(work, struct repair, work)->workspace, err);
}

static void on_project_repaired(struct work *work, const struct error *err)
{
	autofree struct repair *repair = container_of(work, struct repair, work);
	struct sandbox *sandbox = sandbox_find(repair->workspace.id);

	if (err)
		error_print(err);
	workspace_free(&repair->workspace);
	if (sandbox)
		sandbox_resume(sandbox);
	recover_note_progress();
}

static void finish_interrupted_apply(struct sandbox *sandbox)
{
	struct repair *repair = xcalloc(1, sizeof *repair);

	repair->workspace = workspace_of(sandbox, -1);
	sandbox->busy = true;
	worker_start(&repair->work, repair_project, on_project_repaired);
}

void recover_remove_drafts(const char *folder, const char *prefix)
{
	autodir DIR *listing = file_list(AT_FDCWD, folder);

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (after_prefix(entry->d_name, prefix) &&
		    streq(strrchr(entry->d_name, '.') ?: "", ".new"))
			unlinkat(dirfd(listing), entry->d_name, 0);
}

static void on_removal_recorded(void *context, const struct error *failure UNUSED)
{
	struct sandbox *sandbox = context;
	struct error err;

	if (sandbox_remove_files(sandbox->id, &err) < 0)
		error_print(&err);
	sandbox_free(sandbox);
	recover_note_progress();
}

/* Who asked for it went with the daemon that was asked. */
static bool finish_removal(struct sandbox *sandbox)
{
	autofree char *path = xasprintf("%s/" FILE_REMOVED, sandbox->folder);
	autojson json_object *stored = NULL;
	struct error err;

	if (json_load(AT_FDCWD, path, PLAN_LIMIT, &stored, &err) < 0)
		return false;

	json_object *entry = audit_entry("remove", sandbox->id,
					 json_get_string(json_get(stored, "plan"), "name", NULL));
	json_set_bool(json_set_object(entry, "host"), "recovered", true);
	sandbox->stage = STAGE_ENDING;
	audit_after(entry, on_removal_recorded, sandbox);
	return true;
}

static void adopt(struct sandbox *sandbox)
{
	json_object *message = message_new("supervise");

	/* The shim may be writing the others. */
	recover_remove_drafts(sandbox->folder, FILE_SANDBOX);
	json_set_int(message, "version", CHANNEL_VERSION);
	shim_send(sandbox, message, NULL, 0);
	if (!json_get(audit_running(), sandbox->id))
		audit_after(sandbox_audit_entry(sandbox, "adopt"), NULL, NULL);
}

static void recover_without_shim(struct sandbox *sandbox)
{
	bool awaited = json_get(audit_running(), sandbox->id);

	if (!sandbox->busy)
		recover_remove_drafts(sandbox->folder, "");
	if (load_stopped(sandbox)) {
		/* It was being started again. */
		if (awaited && audit_knows_running())
			end_record_lost(sandbox->id, sandbox->plan.name);
		return;
	}
	sandbox->exit_on_record = !awaited && audit_knows_running();
	end_without_shim(sandbox);
}

static void recover_one(const char *id)
{
	struct sandbox *sandbox = sandbox_add(id);
	struct error err;

	if (later_check_files(sandbox->folder, &err) < 0) {
		later_note(id, &err);
		sandbox_free(sandbox);
		return;
	}
	if (sandbox_load(sandbox->folder, &sandbox->plan, &sandbox->facts, &err) < 0) {
		if (finish_removal(sandbox))
			return;
		if (is_leftover(sandbox))
			sandbox_remove_files(id, &err);
		else
			error_print(&err);
		sandbox_free(sandbox);
		return;
	}

	if (workspace_needs_recovery(sandbox->folder))
		finish_interrupted_apply(sandbox);

	int fd = channel_connect(sandbox->folder, HOME_SHIM_SOCKET);
	/* A shim makes this file before its guest can write anything. */
	autofree char *output = xasprintf("%s/" OUTPUT_FILE, sandbox->folder);
	sandbox->has_run = fd >= 0 || access(output, F_OK) == 0;
	sandbox->stage = STAGE_LIVE;
	if (fd >= 0 && shim_connect(sandbox, fd, &err) == 0) {
		adopt(sandbox);
	} else if (fd != -ENOENT && fd != -ECONNREFUSED) {
		/* It may well be running, so its files must stay. */
		errno = abs(fd);
		error_sys(&err, "cannot adopt %s", sandbox->plan.name);
		error_print(&err);
		sandbox_free(sandbox);
	} else {
		recover_without_shim(sandbox);
	}
}

/* The folder of a sandbox that is not to be kept is never flushed to the disk. */
static void record_vanished(void)
{
	json_object_object_foreach(audit_running(), id, name)
	{
		autofree char *folder = xasprintf("%s/%s", sandboxd.sandboxes, id);

		if (access(folder, F_OK) < 0 && errno == ENOENT)
			end_record_lost(id, json_object_get_string(name));
	}
}

static void on_spool_drained(void *context UNUSED, const struct error *err UNUSED)
{
	autofree char *volumes = xasprintf("%s/volumes", sandboxd.home.state);
	autodir DIR *listing = file_list(AT_FDCWD, sandboxd.sandboxes);
	uint8_t id[PLAN_ID_LENGTH / 2];

	recover_remove_drafts(volumes, "");
	recover_remove_drafts(sandboxd.home.state, KEY_FILE);
	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (text_from_hex(entry->d_name, id, sizeof id))
			recover_one(entry->d_name);
	if (audit_knows_running())
		record_vanished();

	uv_timer_start(&timer, on_timer, PATIENCE_MS, 0);
	recover_note_progress();
}

/* Which exits are on record already is known only once the spool is in the log. */
void recover_sandboxes(void (*recovered)(void))
{
	when_recovered = recovered;
	uv_timer_init(uv_default_loop(), &timer);
	audit_after(NULL, on_spool_drained, NULL);
}
