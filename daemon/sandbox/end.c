#include "daemon/sandbox/end.h"

#include <stdio.h>

#include "common/cgroup.h"
#include "common/channel.h"
#include "common/handover.h"
#include "common/home.h"
#include "common/session.h"
#include "common/strv.h"
#include "common/units.h"
#include "daemon/audit/audit.h"
#include "daemon/metrics.h"
#include "daemon/sandbox/recover.h"
#include "daemon/sandbox/shim.h"

#define LOST "the sandbox's shim was killed, or the host went down"

struct ending {
	struct work work;
	struct sandbox *sandbox;
	struct shim *shim;
	const char *folder;
	char *report; /* to be kept; NULL if the sandbox is being removed */
};

static struct ending *begin(struct sandbox *sandbox, struct shim *shim)
{
	struct ending *ending = xcalloc(1, sizeof *ending);

	*ending = (struct ending){ .sandbox = sandbox, .shim = shim, .folder = sandbox->folder };
	sandbox->stage = STAGE_ENDING;
	return ending;
}

static void answer_starter(struct sandbox *sandbox)
{
	struct error err;

	if (!sandbox->starter)
		return;
	if (message_error(sandbox->exit, &err) == 0)
		error_set(&err, ECANCELED, "%s ended before it had started (%s)",
			  sandbox->plan.name, json_get_string(sandbox->exit, "cause", "unknown"));
	request_fail(take(sandbox->starter), &err);
}

static void finish(struct ending *ending, const struct error *err)
{
	struct sandbox *sandbox = ending->sandbox;

	sandbox->stage = STAGE_STOPPED;
	answer_starter(sandbox);
	for (struct request *request; (request = LIST_FIRST(&sandbox->enders));) {
		LIST_REMOVE(request, entry);
		if (err)
			request_fail(request, err);
		else
			request_reply(request, 200, sandbox_summarise(sandbox));
	}
	shim_dismiss(ending->shim);
	if (!ending->report && !err)
		sandbox_free(sandbox);
	else if (!sandbox->busy)
		sandbox_resume(sandbox);
	free(ending->report);
	free(ending);
	recover_note_progress();
}

static void on_files_removed(struct work *work, const struct error *err)
{
	if (err)
		error_print(err);
	finish(container_of(work, struct ending, work), err);
}

static int remove_files(struct work *work, struct error *err)
{
	return sandbox_remove_files(container_of(work, struct ending, work)->sandbox->id, err);
}

static void on_removal_recorded(void *context, const struct error *err UNUSED)
{
	worker_start(&((struct ending *)context)->work, remove_files, on_files_removed);
}

static void on_condemned(struct work *work, const struct error *err UNUSED)
{
	struct ending *ending = container_of(work, struct ending, work);
	json_object *entry = sandbox_audit_entry(ending->sandbox, "remove");

	json_set(json_set_object(entry, "host"), "by", take(ending->sandbox->remover));
	audit_after(entry, on_removal_recorded, ending);
}

/* From here on it is removed, and if we die, the next daemon knows to record that. */
static int condemn(struct work *work, struct error *err UNUSED)
{
	autoclose int folder = open(container_of(work, struct ending, work)->folder,
				    O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (renameat(folder, FILE_SANDBOX, folder, FILE_REMOVED) == 0)
		fsync(folder);
	return 0;
}

static void start_removal(struct ending *ending)
{
	free(take(ending->report));
	if (ending->sandbox->remover)
		worker_start(&ending->work, condemn, on_condemned);
	else
		worker_start(&ending->work, remove_files, on_files_removed);
}

/* On a full disk the shim's own report stays, for the next daemon to go by. */
static int keep(struct work *work, struct error *err)
{
	const struct ending *ending = container_of(work, struct ending, work);
	autoclose int folder = open(ending->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (file_replace(folder, FILE_STOPPED, ending->report, strlen(ending->report), FILE_DURABLE,
			 err) < 0)
		return -err->code;
	unlinkat(folder, FILE_EXIT, 0);
	return 0;
}

static void on_kept(struct work *work, const struct error *err)
{
	struct ending *ending = container_of(work, struct ending, work);

	if (err)
		error_print(err);
	if (ending->sandbox->doomed)
		start_removal(ending);
	else
		finish(ending, NULL);
}

static void on_exit_recorded(void *context, const struct error *err UNUSED)
{
	struct ending *ending = context;
	const struct sandbox *sandbox = ending->sandbox;
	bool changed = sandbox->plan.policy.workspace &&
		       !json_get_bool(sandbox->exit, "workspace_untouched");

	/* The record has it, and every listing would be the longer for it. */
	json_object_object_del(sandbox->exit, "history");
	if (!(sandbox->plan.keep || changed) || !sandbox->has_run || sandbox->doomed) {
		start_removal(ending);
		return;
	}
	ending->report = xasprintf("{\"version\":%d,\"exit\":%s}\n", HANDOVER_VERSION,
				   json_text(sandbox->exit));
	worker_start(&ending->work, keep, on_kept);
}

/* How the task ended is the guest's word, unless the host ended it. The figures are always ours. */
static json_object *exit_entry(const struct sandbox *sandbox)
{
	static const char *const figures[] = { "ended",       "duration_ms", "cpu_ms",
					       "memory_peak", "disk_used",   "history" };
	static const char *const outcome[] = { "cause", "code", "signal" };
	json_object *entry = sandbox_audit_entry(sandbox, "exit");
	json_object *host = json_set_object(entry, "host");
	bool from_guest = streq(json_get_string(sandbox->exit, "reported_by", ""), "guest");
	json_object *source = from_guest ? json_set_object(entry, "guest") : host;

	for (size_t i = 0; i < ARRAY_LEN(outcome); i++)
		json_copy(source, sandbox->exit, outcome[i]);
	/* Not its hint, which may quote the guest. */
	if (json_get(sandbox->exit, "error")) {
		json_object *error = json_set_object(source, "error");

		json_copy(error, json_get(sandbox->exit, "error"), "code");
		json_copy(error, json_get(sandbox->exit, "error"), "message");
	}
	for (size_t i = 0; i < ARRAY_LEN(figures); i++)
		json_copy(host, sandbox->exit, figures[i]);
	return entry;
}

static void on_released(struct work *work, const struct error *err)
{
	struct ending *ending = container_of(work, struct ending, work);

	if (err)
		error_print(err);
	audit_after(ending->sandbox->exit_on_record ? NULL : exit_entry(ending->sandbox),
		    on_exit_recorded, ending);
}

/* A shim does this itself, unless it was killed. */
static int release(struct work *work, struct error *err)
{
	static const char *const shims_files[] = { FILE_SHIM, FILE_GRANTS, FILE_EXIT,
						   FILE_NEW_SCRATCH };
	const char *path = container_of(work, struct ending, work)->folder;
	autoclose int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	autojson json_object *note = NULL;

	for (size_t i = 0; i < ARRAY_LEN(shims_files); i++)
		recover_remove_drafts(path, shims_files[i]);
	unlinkat(folder, HOME_SHIM_SOCKET, 0);
	if (json_load_versioned(folder, FILE_SHIM, MIB, HANDOVER_VERSION, &note, err) < 0)
		return 0;

	autostrv char **cgroups = json_get_strv(note, "cgroups");
	if (cgroup_remove(cgroups, err) < 0)
		return -err->code;
	unlinkat(folder, FILE_SHIM, 0);
	return 0;
}

void end_with_report(struct sandbox *sandbox, json_object *report, struct shim *shim)
{
	json_object_put(sandbox->exit);
	sandbox->exit = report ?: json_object_new_object();
	json_object_object_del(sandbox->exit, "version");
	metrics_note_exit(sandbox->exit);
	worker_start(&begin(sandbox, shim)->work, release, on_released);
}

static json_object *failure_report(const struct error *err)
{
	json_object *report = json_object_new_object();

	json_set_string(report, "cause", "failure");
	json_set_int(report, "code", EXIT_OURS);
	json_set_string(report, "reported_by", "host");
	json_set(report, "error", json_from_error(err));
	json_set_string(report, "ended", units_now().text);
	return report;
}

void end_with_failure(struct sandbox *sandbox, const struct error *err)
{
	end_with_report(sandbox, failure_report(err), NULL);
}

void end_without_shim(struct sandbox *sandbox)
{
	autofree char *path = xasprintf("%s/" FILE_EXIT, sandbox->folder);
	json_object *report;
	struct error err;

	if (json_load_versioned(AT_FDCWD, path, MIB, HANDOVER_VERSION, &report, &err) == 0) {
		end_with_report(sandbox, report, NULL);
		return;
	}
	error_set(&err, EIO, LOST);
	end_with_failure(sandbox, &err);
}

void end_record_lost(const char *id, const char *name)
{
	autofree char *copy = xstrdup(name);
	struct sandbox lost = { .plan.name = copy };
	struct error err;

	snprintf(lost.id, sizeof lost.id, "%s", id);
	error_set(&err, EIO, LOST);
	lost.exit = failure_report(&err);
	audit_after(exit_entry(&lost), NULL, NULL);
	json_object_put(lost.exit);
}

void end_remove(struct sandbox *sandbox, struct request *request)
{
	sandbox->doomed = true;
	sandbox->remover = sandbox->remover ?: channel_peer(request->fd);
	LIST_INSERT_HEAD(&sandbox->enders, request, entry);
	if (sandbox->shim)
		shim_destroy(sandbox);
	else if (sandbox->stage == STAGE_STOPPED)
		start_removal(begin(sandbox, NULL));
}
