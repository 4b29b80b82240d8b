/*
 * sandbox-files: the job that handles the files that come out of a guest. Reports, which quote the
 * guest, go to descriptor 3, and parcels come and go on descriptor 4. A result holds only numbers,
 * flags and digests.
 */
#include <inttypes.h>
#include <libgen.h>
#include <sys/file.h>

#include "common/job.h"
#include "common/strv.h"
#include "runtime/files/apply.h"
#include "runtime/files/bundle.h"
#include "runtime/files/confine.h"
#include "runtime/files/git.h"
#include "runtime/files/report.h"
#include "runtime/files/review.h"
#include "runtime/files/state.h"
#include "runtime/files/transaction.h"

#define REPORT_FD JOB_FIRST_FD
#define PARCEL_FD (JOB_FIRST_FD + 1)

/* What a verb on a workspace has once it is in the jail. */
struct workspace {
	int state, project;
	struct tree tree;
};

static void workspace_close(struct workspace *workspace)
{
	if (workspace->state >= 0)
		file_remove_tree(workspace->state, "scratch");
	close_fd(&workspace->state);
	close_fd(&workspace->project);
}

#define WORKSPACE(name) CLEANUP(workspace_close) struct workspace name = { -1, -1 }

/* Call this before anything is opened, which could take the number of a missing descriptor. */
static int open_stream(int fd, const char *mode, FILE **out, struct error *err)
{
	if (file_set_blocking(fd, true) < 0 || !(*out = fdopen(fd, mode)))
		return error_sys(err, "cannot use descriptor %d", fd);
	return 0;
}

static int flush_report(FILE *report, struct error *err)
{
	return fflush(report) != 0 || ferror(report) ? error_sys(err, "cannot write the report")
						     : 0;
}

static int open_folder(const char *path, struct error *err)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? error_sys(err, "cannot open %s", path) : fd;
}

/* The jail holds the state, and the project if the verb has one. Both are locked. */
static int enter(json_object *request, struct workspace *out, struct error *err)
{
	const char *snapshot = json_get_string(request, "snapshot", NULL);
	const struct jail_path paths[] = {
		{ json_get_string(request, "state", ""), "/state", JAIL_WRITE },
		{ json_get_string(request, "project", NULL), "/project", JAIL_WRITE },
	};
	int made = file_make_folder(AT_FDCWD, paths[0].source, 0700, err);

	if (made < 0)
		return made;
	close(made);
	if ((snapshot && snapshot_open(snapshot, &out->tree.snapshot, err) < 0) ||
	    confine_enter(paths, paths[1].source ? 2 : 1, err) < 0 ||
	    (out->state = open_folder("/state", err)) < 0 ||
	    (paths[1].source && (out->project = open_folder("/project", err)) < 0))
		return -err->code;
	if (flock(out->state, LOCK_EX) < 0)
		return error_sys(err, "cannot lock the sandbox's state");
	/* This only spares two sandboxes a needless conflict, so a filesystem may refuse it. */
	if (out->project >= 0)
		flock(out->project, LOCK_EX);
	return 0;
}

static int review(json_object *request, struct workspace *workspace, struct error *err)
{
	autostrv char **paths = json_get_strv(request, "paths");

	if (state_load(workspace->state, &workspace->tree, err) < 0 ||
	    review_classify(&workspace->tree, err) < 0)
		return -err->code;
	return review_select(&workspace->tree, paths, json_get_bool(request, "all"), err);
}

static int sum_up(const struct tree *tree, struct digest *digest, json_object *result,
		  struct error *err)
{
	if (review_digest(tree, digest, err) < 0)
		return -err->code;
	json_set_string(result, "digest", digest->text);
	return review_tally(tree, false, result, err);
}

static int start_git(struct error *err)
{
	return git_libgit2_init() < 0 ? git_failed(err, "cannot start libgit2") : 0;
}

static int open_reader(json_object *request, struct parcel_reader *reader, struct error *err)
{
	int64_t limit = json_get_int(request, "max_bytes", -1);

	if (limit < 0)
		return error_set(err, EINVAL, "max_bytes must not be negative");
	reader->limit = limit;
	return open_stream(PARCEL_FD, "r", &reader->in, err);
}

static int receive(json_object *request, json_object *result, struct error *err)
{
	struct parcel_reader reader = { 0 };
	struct digest digest;
	WORKSPACE(workspace);

	if (open_reader(request, &reader, err) < 0 || enter(request, &workspace, err) < 0 ||
	    state_receive(workspace.state, &reader, err) < 0 ||
	    review(request, &workspace, err) < 0)
		return -err->code;
	return sum_up(&workspace.tree, &digest, result, err);
}

static int diff(json_object *request, json_object *result, struct error *err)
{
	const char *format = json_get_string(request, "format", "patch");
	struct patch_output out = { .colour = json_get_bool(request, "color") };
	const struct tree *tree;
	struct digest digest;
	WORKSPACE(workspace);

	if (!streq(format, "patch") && !streq(format, "stat") && !streq(format, "json"))
		return error_set(err, EINVAL, "the format must be patch, stat or json");
	if (open_stream(REPORT_FD, "w", &out.stream, err) < 0 ||
	    enter(request, &workspace, err) < 0 || start_git(err) < 0 ||
	    review(request, &workspace, err) < 0)
		return -err->code;
	/* The parcels are open and never rewritten, so a pager need not hold up other verbs. */
	workspace_close(&workspace);
	tree = &workspace.tree;
	if (sum_up(tree, &digest, result, err) < 0 ||
	    (streq(format, "json")   ? report_json(tree, &digest, out.stream, err)
	     : streq(format, "stat") ? report_stat(tree, &out, err)
				     : report_patch(tree, &out, err)) < 0)
		return -err->code;
	return flush_report(out.stream, err);
}

static int check_digest(const struct tree *tree, const char *expected, struct error *err)
{
	struct digest digest;

	if (!expected)
		return 0;
	if (review_digest(tree, &digest, err) < 0)
		return -err->code;
	if (streq(digest.text, expected))
		return 0;
	error_set(err, ESTALE, "the sandbox's changes are no longer those that diff showed");
	return error_hint(err, "look at the diff again, then apply");
}

/* Once the project is written, a report that cannot be delivered is no reason to say it was not. */
static int apply(json_object *request, json_object *result, struct error *err)
{
	autofile FILE *report = NULL;
	WORKSPACE(workspace);

	if (open_stream(REPORT_FD, "w", &report, err) < 0 || enter(request, &workspace, err) < 0 ||
	    start_git(err) < 0 ||
	    transaction_recover(workspace.state, workspace.project, err) < 0 ||
	    review(request, &workspace, err) < 0 ||
	    check_digest(&workspace.tree, json_get_string(request, "digest", NULL), err) < 0 ||
	    review_tally(&workspace.tree, true, result, err) < 0)
		return -err->code;

	struct apply job = { workspace.state, workspace.project, report };
	if (apply_selected(&job, &workspace.tree, err) < 0)
		return -err->code;
	report_left_out(&workspace.tree, &(struct patch_output){ report }, "");
	fprintf(report, "applied %" PRIu64 " change%s\n", job.done, job.done == 1 ? "" : "s");
	json_set_int(result, "applied", (int64_t)job.done);
	json_set_int(result, "merged", (int64_t)job.merged);
	return 0;
}

static int undo(json_object *request, json_object *result, struct error *err)
{
	autofile FILE *report = NULL;
	WORKSPACE(workspace);

	if (open_stream(REPORT_FD, "w", &report, err) < 0 || enter(request, &workspace, err) < 0 ||
	    transaction_recover(workspace.state, workspace.project, err) < 0)
		return -err->code;

	struct apply job = { workspace.state, workspace.project, report };
	if (apply_undo(&job, err) < 0)
		return -err->code;
	fprintf(report, "restored %" PRIu64 " path%s\n", job.done, job.done == 1 ? "" : "s");
	json_set_int(result, "restored", (int64_t)job.done);
	return review(request, &workspace, err)
		       ?: review_tally(&workspace.tree, false, result, err);
}

static int recover(json_object *request, json_object *result, struct error *err)
{
	int state = open(json_get_string(request, "state", ""), O_PATH | O_DIRECTORY | O_CLOEXEC);
	bool needed = state < 0 ? errno != ENOENT : state_needs_recovery(state);
	WORKSPACE(workspace);

	close_fd(&state);
	/* With nothing to do, it does not matter if the project is gone. */
	if (needed && enter(request, &workspace, err) < 0)
		return -err->code;
	json_set_bool(result, "finished", needed && state_has(workspace.state, "committed"));
	json_set_bool(result, "rolled_back", needed && state_has(workspace.state, "pending"));
	return needed ? transaction_recover(workspace.state, workspace.project, err) : 0;
}

static int bundle(json_object *request, json_object *result, struct error *err)
{
	struct bundle_counts counts = { 0 };
	FILE *out = NULL;
	WORKSPACE(workspace);

	if (open_stream(REPORT_FD, "w", &out, err) < 0 || enter(request, &workspace, err) < 0 ||
	    start_git(err) < 0 || state_load(workspace.state, &workspace.tree, err) < 0)
		return -err->code;

	autoclose int scratch = state_scratch(workspace.state, err);
	if (scratch < 0 || bundle_write(&workspace.tree, "/state/scratch", out, &counts, err) < 0)
		return -err->code;
	json_set_int(result, "refs", (int64_t)counts.refs);
	json_set_int(result, "commits", (int64_t)counts.commits);
	return flush_report(out, err);
}

static int extract(json_object *request, json_object *result, struct error *err)
{
	CLEANUP(parcel_target_free)
	struct parcel_target target = { .source = json_get_string(request, "source", "") };
	struct parcel_reader reader = { 0 };
	autoclose int folder = -1;

	if (open_stream(REPORT_FD, "w", &target.report, err) < 0 ||
	    open_reader(request, &reader, err) < 0 ||
	    parcel_target_find(json_get_string(request, "destination", ""), &target, err) < 0 ||
	    confine_enter(&(struct jail_path){ target.folder, "/to", JAIL_WRITE }, 1, err) < 0 ||
	    (folder = open_folder("/to", err)) < 0 ||
	    parcel_extract(&reader, folder, &target, err) < 0)
		return -err->code;
	json_set_int(result, "entries", (int64_t)reader.entries);
	json_set_int(result, "bytes", (int64_t)reader.bytes);
	json_set_int(result, "withheld", (int64_t)target.withheld);
	return flush_report(target.report, err);
}

static int pack(json_object *request, UNUSED json_object *result, struct error *err)
{
	const char *source = json_get_string(request, "source", "");
	autofree char *copy = xstrdup(source), *top = parcel_top_name(source);
	autofree char *inside = xasprintf("/from/%s", top ?: ".");
	struct stat status;
	FILE *out = NULL;

	if (open_stream(PARCEL_FD, "w", &out, err) < 0)
		return -err->code;
	if (lstat(source, &status) < 0)
		return error_sys(err, "cannot copy %s", source);

	/* A link is copied as a link, and only its folder can be given to a jail. */
	bool is_link = S_ISLNK(status.st_mode);
	const struct jail_path path = { is_link ? dirname(copy) : source,
					is_link || !top ? "/from" : inside };
	return confine_enter(&path, 1, err) ?: parcel_pack(out, AT_FDCWD, inside, source, err);
}

#define KEYS(...) ((const struct json_key[]){ __VA_ARGS__, { NULL } })

int main(int argc, char **argv)
{
	const struct json_key state = { "state", JSON_STRING, true };
	const struct json_key snapshot = { "snapshot", JSON_STRING, true };
	const struct json_key project = { "project", JSON_STRING, true };
	const struct json_key source = { "source", JSON_STRING, true };
	const struct json_key destination = { "destination", JSON_STRING, true };
	const struct json_key max_bytes = { "max_bytes", JSON_INT, true };
	const struct json_key paths = { "paths", JSON_STRINGS }, all = { "all", JSON_BOOL };
	const struct json_key format = { "format", JSON_STRING }, color = { "color", JSON_BOOL };
	const struct json_key digest = { "digest", JSON_STRING };
	const struct job_verb verbs[] = {
		{ "receive", KEYS(state, snapshot, max_bytes), receive },
		{ "diff", KEYS(state, snapshot, paths, all, format, color), diff },
		{ "apply", KEYS(state, snapshot, project, paths, all, digest), apply },
		{ "undo", KEYS(state, snapshot, project), undo },
		{ "recover", KEYS(state, project), recover },
		{ "bundle", KEYS(state, snapshot), bundle },
		{ "extract", KEYS(source, destination, max_bytes), extract },
		{ "pack", KEYS(source), pack },
		{ NULL },
	};

	return job_main(argc, argv, verbs);
}
