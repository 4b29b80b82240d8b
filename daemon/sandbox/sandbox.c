#include "daemon/sandbox/sandbox.h"

#include <stdio.h>
#include <sys/random.h>

#include "common/handover.h"
#include "common/short_id.h"
#include "common/text.h"
#include "daemon/audit/audit.h"
#include "daemon/daemon.h"
#include "daemon/ledger.h"
#include "daemon/start/spare.h"
#include "images/store.h"

/* Above the ranges of users, subordinate ids and container managers, and below 2^31. */
#define UID_BASE 0x70000000U
#define UID_MASK 0x07ffffffU
#define FILE_LIMIT (32 * MIB)

static TAILQ_HEAD(, sandbox) sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);

struct sandbox *sandbox_first(void)
{
	return TAILQ_FIRST(&sandboxes);
}

struct sandbox *sandbox_next(const struct sandbox *sandbox)
{
	return TAILQ_NEXT(sandbox, entry);
}

uid_t sandbox_uid(const char *id)
{
	return UID_BASE + (strtoull(id, NULL, 16) & UID_MASK);
}

void sandbox_choose_id(char *id)
{
	const struct sandbox *clash;

	do {
		uint8_t bytes[PLAN_ID_LENGTH / 2];

		if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
			abort();
		text_to_hex(bytes, sizeof bytes, id);
		TAILQ_FOREACH(clash, &sandboxes, entry)
			if (sandbox_uid(clash->id) == sandbox_uid(id))
				break;
	} while (clash || spare_has_uid(sandbox_uid(id)));
}

struct sandbox *sandbox_add(const char *id)
{
	struct sandbox *sandbox = xcalloc(1, sizeof *sandbox);

	if (id)
		snprintf(sandbox->id, sizeof sandbox->id, "%s", id);
	else
		sandbox_choose_id(sandbox->id);
	sandbox->folder = xasprintf("%s/%s", sandboxd.sandboxes, sandbox->id);
	TAILQ_INSERT_TAIL(&sandboxes, sandbox, entry);
	return sandbox;
}

bool sandbox_defer(struct sandbox *sandbox, struct request *request,
		   void (*retry)(struct request *request))
{
	const bool stays_up = sandbox->stage == STAGE_LIVE && !sandbox->doomed;

	if (!sandbox->busy && (stays_up || sandbox->stage == STAGE_STOPPED))
		return false;
	request->retry = retry;
	LIST_INSERT_HEAD(&sandbox->deferred, request, entry);
	return true;
}

void sandbox_defer_until_stopped(struct sandbox *sandbox, struct request *request,
				 void (*retry)(struct request *request))
{
	if (sandbox->stage == STAGE_STOPPED) {
		retry(request);
		return;
	}
	request->retry = retry;
	LIST_INSERT_HEAD(&sandbox->deferred, request, entry);
}

/* Oldest first. Any of them may be deferred again. */
static void retry_deferred(struct sandbox *sandbox)
{
	LIST_HEAD(, request) requests = LIST_HEAD_INITIALIZER(requests);
	struct request *request;

	while ((request = LIST_FIRST(&sandbox->deferred))) {
		LIST_REMOVE(request, entry);
		LIST_INSERT_HEAD(&requests, request, entry);
	}
	while ((request = LIST_FIRST(&requests))) {
		LIST_REMOVE(request, entry);
		request->retry(request);
	}
}

void sandbox_resume(struct sandbox *sandbox)
{
	sandbox->busy = false;
	ledger_note(sandbox);
	retry_deferred(sandbox);
}

void sandbox_free(struct sandbox *sandbox)
{
	TAILQ_REMOVE(&sandboxes, sandbox, entry);
	ledger_forget(sandbox->id);
	retry_deferred(sandbox);
	plan_free(&sandbox->plan);
	json_object_put(sandbox->facts);
	json_object_put(sandbox->state);
	json_object_put(sandbox->exit);
	json_object_put(sandbox->remover);
	free(sandbox->folder);
	free(sandbox);
}

struct sandbox *sandbox_find(const char *reference)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->id, reference) || streq(sandbox->plan.name ?: "", reference))
			break;
	return sandbox;
}

static void suggest_name(const char *typed, struct error *err)
{
	size_t distance = strlen(typed) > 4 ? 3 : 2;
	const struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		size_t edits = sandbox->facts ? text_distance(sandbox->plan.name, typed) : distance;

		if (edits < distance) {
			distance = edits;
			error_hint(err, "did you mean %s?", sandbox->plan.name);
		}
	}
}

/* NULL unless it is the start of exactly one name. */
static struct sandbox *find_by_short_id(const char *typed)
{
	struct sandbox *sandbox, *found = NULL;
	size_t count = 0;

	TAILQ_FOREACH(sandbox, &sandboxes, entry) {
		const char *name = sandbox->plan.name ?: "";

		if (short_id_matches(name, strlen(name), typed)) {
			found = sandbox;
			count++;
		}
	}
	return count == 1 ? found : NULL;
}

struct sandbox *sandbox_for_request(struct request *request)
{
	struct sandbox *sandbox =
		sandbox_find(request->target) ?: find_by_short_id(request->target);
	struct error err;

	if (sandbox && sandbox->facts)
		return sandbox;
	error_set(&err, ENOENT, "there is no sandbox named %.80s", request->target);
	error_hint(&err, "see: sandboxctl ls");
	suggest_name(request->target, &err);
	request_fail(request, &err);
	return NULL;
}

const char *sandbox_status(const struct sandbox *sandbox)
{
	if (sandbox->stage != STAGE_LIVE)
		return "stopped";
	return json_get_string(sandbox->state, "status", "creating");
}

int sandbox_check_running(const struct sandbox *sandbox, struct error *err)
{
	if (sandbox->shim && streq(sandbox_status(sandbox), "running"))
		return 0;
	if (sandbox->shim || !sandbox->exit)
		return error_set(err, ESRCH, "%s is not running", sandbox->plan.name);
	error_set(err, ESRCH, "%s is not running: it ended with the cause \"%s\"",
		  sandbox->plan.name, json_get_string(sandbox->exit, "cause", "unknown"));
	if (sandbox->plan.keep)
		error_hint(err, "start it first: sandboxctl start %s", sandbox->plan.name);
	return -ESRCH;
}

json_object *sandbox_summarise(const struct sandbox *sandbox)
{
	static const char *const facts[] = { "created", "backend", "emulated" };
	const struct plan *plan = &sandbox->plan;
	json_object *object = json_object_new_object();
	autojson json_object *process = plan_process_summary(&plan->process);

	json_set_string(object, "id", sandbox->id);
	json_set_string(object, "name", plan->name);
	json_set_string(object, "status", sandbox_status(sandbox));
	json_set_string(object, "image", plan->image);
	json_set_string(object, "container", plan->engine.id);
	json_copy(object, process, "command");
	for (size_t i = 0; i < ARRAY_LEN(facts); i++)
		json_copy(object, sandbox->facts, facts[i]);
	json_set_bool(object, "sealed", plan->sealed);
	json_set_strv(object, "labels", plan->labels);
	json_set(object, "exit", json_object_get(sandbox->exit));
	return object;
}

json_object *sandbox_describe(const struct sandbox *sandbox)
{
	static const char *const facts[] = { "digests", "from",      "template",    "guest_memory",
					     "vcpus",   "workspace", "lost_secrets" };
	static const char *const live[] = { "shim_pid", "vmm_pid", "guards",
					    "grants",   "origin",  "timings" };
	json_object *object = sandbox_summarise(sandbox);

	for (size_t i = 0; i < ARRAY_LEN(facts); i++)
		json_copy(object, sandbox->facts, facts[i]);
	for (size_t i = 0; sandbox->shim && i < ARRAY_LEN(live); i++)
		json_copy(object, sandbox->state, live[i]);
	json_set(object, "plan", plan_to_json(&sandbox->plan));
	return object;
}

json_object *sandbox_audit_entry(const struct sandbox *sandbox, const char *kind)
{
	return audit_entry(kind, sandbox->id, sandbox->plan.name);
}

int sandbox_save(const char *folder, const struct plan *plan, json_object *facts, struct error *err)
{
	autofree char *path = xasprintf("%s/" FILE_SANDBOX, folder);
	autojson json_object *stored = json_object_new_object();

	json_set_int(stored, "version", HANDOVER_VERSION);
	json_set(stored, "plan", plan_to_json(plan));
	json_set(stored, "facts", json_object_get(facts));
	if (plan_is_persistent(plan) && file_sync_parent(AT_FDCWD, folder) < 0)
		return error_sys(err, "cannot write %s", folder);
	return json_save(AT_FDCWD, path, stored,
			 plan_is_persistent(plan) ? FILE_DURABLE : FILE_VOLATILE, err);
}

int sandbox_load(const char *folder, struct plan *plan, json_object **facts, struct error *err)
{
	autofree char *path = xasprintf("%s/" FILE_SANDBOX, folder);
	autojson json_object *stored = NULL;

	if (json_load_versioned(AT_FDCWD, path, FILE_LIMIT, HANDOVER_VERSION, &stored, err) < 0)
		return -err->code;
	if (plan_from_json(json_get(stored, "plan"), plan, err) < 0)
		return error_wrap(err, "%s", path);
	if (!plan->name || !json_get(stored, "facts"))
		return error_set(err, EINVAL, "%s is incomplete", path);
	*facts = json_object_get(json_get(stored, "facts"));
	return 0;
}

int sandbox_remove_files(const char *id, struct error *err)
{
	autofree char *folder = xasprintf("%s/%s", sandboxd.sandboxes, id);
	autofree char *plan = xasprintf("%s/" FILE_SANDBOX, folder);

	/* Without its plan, what remains is a leftover that the next daemon removes. */
	unlink(plan);
	if (store_release(sandboxd.store, id, err) < 0)
		return -err->code;
	return file_remove_tree(AT_FDCWD, folder) < 0 ? error_sys(err, "cannot remove %s", folder)
						      : 0;
}
