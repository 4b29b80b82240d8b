/* Routes about the changes in a workspace. A sandbox has one of these going at a time. */
#include <sys/mman.h>

#include "common/channel.h"
#include "common/client.h"
#include "daemon/api/routes.h"
#include "daemon/audit/audit.h"
#include "daemon/node.h"
#include "daemon/sandbox/end.h"
#include "daemon/sandbox/workspace.h"

struct review {
	struct work work;
	struct request *request;
	struct workspace workspace;
	json_object *options, *result;
	const char *verb;
	int report; /* what sandbox-files wrote for people, which we send on unread */
};

/* A patch or a bundle can be as large as the sandbox's disk, so memory is the second choice. */
static int open_report(const char *folder)
{
	int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	return fd >= 0 ? fd : memfd_create("report", MFD_CLOEXEC);
}

static struct review *begin(struct request *request, void (*retry)(struct request *),
			    const struct json_key *keys)
{
	struct sandbox *sandbox = sandbox_for_request(request);
	struct error err = { 0 };

	if (!sandbox || sandbox_defer(sandbox, request, retry))
		return NULL;
	if (!sandbox->plan.policy.workspace) {
		error_set(&err, EINVAL, "%s has no workspace", sandbox->plan.name);
		error_hint(&err, "give one at launch, with --workspace DIR");
	} else if (sandbox->shim && sandbox->plan.sealed) {
		error_set(&err, EBUSY,
			  "%s is sealed, so its changes can be read only once it has ended",
			  sandbox->plan.name);
	} else if (json_check_keys(request->body, keys, JSON_REFUSE_UNKNOWN, &err) == 0) {
		struct review *review = xcalloc(1, sizeof *review);

		*review = (struct review){ .request = request,
					   .workspace = workspace_of(sandbox, request->fd) };
		review->options = take(request->body) ?: json_object_new_object();
		review->report = open_report(sandbox->folder);
		sandbox->busy = true;
		return review;
	}
	request_fail(request, &err);
	return NULL;
}

static void end(struct review *review)
{
	struct sandbox *sandbox = sandbox_find(review->workspace.id);

	workspace_free(&review->workspace);
	json_object_put(review->options);
	json_object_put(review->result);
	close_fd(&review->report);
	free(review);
	if (sandbox)
		sandbox_resume(sandbox);
}

/* The body is the report. The outcome is in a header, since a conflict has both. */
static void send_report(struct work *work, const struct error *err)
{
	struct review *review = container_of(work, struct review, work);
	off_t size = lseek(review->report, 0, SEEK_END);
	autojson json_object *outcome = json_object_new_object();

	if (err && (err->code != EEXIST || size <= 0)) {
		request_fail(review->request, err);
	} else {
		json_set(outcome, err ? "error" : "result",
			 err ? json_from_error(err) : take(review->result));
		request_reply_file(review->request, &(struct request_file){
							    take_fd(&review->report),
							    0,
							    size,
							    "application/octet-stream",
							    CLIENT_OUTCOME_HEADER,
							    json_text(outcome),
							    err ? json_error_status(err) : 0,
						    });
	}
	end(review);
}

/* diff */

static int make_diff(struct work *work, struct error *err)
{
	struct review *review = container_of(work, struct review, work);
	const struct workspace *workspace = &review->workspace;
	bool bundle = streq(json_get_string(review->options, "format", ""), "bundle");
	bool peek = json_get_bool(review->options, "peek");
	autojson json_object *nothing = json_object_new_object();

	json_object_object_del(review->options, "peek");
	if (workspace_collect(workspace, err) < 0 ||
	    workspace_run(workspace, bundle ? "bundle" : "diff", bundle ? nothing : review->options,
			  review->report, &review->result, err) < 0)
		return -err->code;
	return bundle || peek
		       ? 0
		       : workspace_set_shown(workspace,
					     json_get_string(review->result, "digest", ""), err);
}

void api_diff(struct request *request)
{
	static const struct json_key keys[] = {
		{ "format", JSON_STRING }, { "paths", JSON_STRINGS }, { "all", JSON_BOOL },
		{ "color", JSON_BOOL },    { "peek", JSON_BOOL },     { NULL },
	};
	struct review *review = begin(request, api_diff, keys);

	if (review)
		worker_start(&review->work, make_diff, send_report);
}

/* Counting */

static const struct json_key no_keys[] = { { NULL } };

static int count(struct work *work, struct error *err)
{
	struct review *review = container_of(work, struct review, work);

	json_set_string(review->options, "format", "stat");
	return workspace_collect(&review->workspace, err)
		       ?: workspace_run(&review->workspace, "diff", review->options, -1,
					&review->result, err);
}

static void send_counts(struct work *work, const struct error *err)
{
	struct review *review = container_of(work, struct review, work);

	if (err)
		request_fail(review->request, err);
	else
		request_reply(review->request, 200, take(review->result));
	end(review);
}

void api_count_changes(struct request *request)
{
	struct review *review = begin(request, api_count_changes, no_keys);

	if (review)
		worker_start(&review->work, count, send_counts);
}

static void remove_if_none(struct work *work, const struct error *failure)
{
	struct review *review = container_of(work, struct review, work);
	const char *name = review->workspace.name;
	struct error err = failure ? *failure : (struct error){ 0 };

	if (!failure && json_get_int(review->result, "changes", 0) > 0)
		error_set(&err, EBUSY, "%s has changes that are not applied", name);
	else if (!failure && json_get_int(review->result, "refs", 0) > 0)
		error_set(&err, EBUSY, "%s has commits of its own", name);

	if (err.code) {
		error_hint(&err, "see them: sandboxctl diff %s; discard them: sandboxctl rm -f %s",
			   name, name);
		request_fail(review->request, &err);
	} else {
		end_remove(sandbox_find(review->workspace.id), review->request);
	}
	end(review);
}

void api_remove_if_unchanged(struct request *request)
{
	struct review *review = begin(request, api_remove_sandbox, no_keys);

	if (review)
		worker_start(&review->work, count, remove_if_none);
}

/* apply and undo: check and settle what will be written, record it, and then write. */

static int change_project(struct work *work, struct error *err)
{
	struct review *review = container_of(work, struct review, work);
	const struct workspace *workspace = &review->workspace;

	if (workspace_change(workspace, review->verb, review->options, review->report,
			     &review->result, err) < 0)
		return -err->code;
	return json_get_int(review->result, "changes", 0) == 0
		       ? workspace_set_shown(workspace, NULL, err)
		       : 0;
}

static void on_recorded(void *context, const struct error *err)
{
	struct review *review = context;

	if (err)
		send_report(&review->work, err);
	else
		worker_start(&review->work, change_project, send_report);
}

static void record_change(struct work *work, const struct error *err)
{
	struct review *review = container_of(work, struct review, work);

	if (err) {
		send_report(work, err);
		return;
	}

	json_object *entry =
		audit_entry(review->verb, review->workspace.id, review->workspace.name);
	json_object *host = json_set_object(entry, "host");
	json_set_string(host, "path", review->workspace.project);
	json_set_string(host, "digest", json_get_string(review->options, "digest", NULL));
	if (json_length(json_get(review->options, "paths")) > 0)
		json_set_int(host, "chosen_paths",
			     (int64_t)json_length(json_get(review->options, "paths")));
	json_set(host, "by", channel_peer(review->request->fd));
	audit_before(entry, on_recorded, review);
}

static int check_undo(struct work *work, struct error *err)
{
	return node_admit_write(container_of(work, struct review, work)->workspace.project, err);
}

/* After a diff, it is what that showed. With none, it is whatever the sandbox holds now. */
static int check_apply(struct work *work, struct error *err)
{
	struct review *review = container_of(work, struct review, work);
	const struct workspace *workspace = &review->workspace;
	autofree char *shown = xstrdup(json_get_string(review->options, "digest", NULL))
				       ?: workspace_get_shown(workspace);
	autojson json_object *stat = json_object_new_object();
	autojson json_object *stored = NULL;

	json_set_string(stat, "format", "stat");
	if (check_undo(work, err) < 0 || (!shown && workspace_collect(workspace, err) < 0) ||
	    workspace_run(workspace, "diff", stat, -1, &stored, err) < 0)
		return -err->code;
	if (shown && !streq(shown, json_get_string(stored, "digest", ""))) {
		error_set(err, EBUSY, "%s has changed since that diff", workspace->name);
		return error_hint(err, "read it again: sandboxctl diff %s", workspace->name);
	}
	json_copy(review->options, stored, "digest");
	return 0;
}

void api_apply(struct request *request)
{
	static const struct json_key keys[] = {
		{ "paths", JSON_STRINGS },
		{ "all", JSON_BOOL },
		{ "digest", JSON_STRING },
		{ NULL },
	};
	struct review *review = begin(request, api_apply, keys);

	if (!review)
		return;
	review->verb = "apply";
	worker_start(&review->work, check_apply, record_change);
}

void api_undo(struct request *request)
{
	struct review *review = begin(request, api_undo, no_keys);

	if (!review)
		return;
	review->verb = "undo";
	worker_start(&review->work, check_undo, record_change);
}
