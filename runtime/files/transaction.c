#include "runtime/files/transaction.h"

#include <inttypes.h>
#include <sys/random.h>

#include "common/json.h"
#include "runtime/files/stage.h"
#include "runtime/files/state.h"

/* Gives NULL if the folder has none, and so no stage either. */
static int load_about(int state, const char *folder, json_object **out, struct error *err)
{
	autofree char *path = xasprintf("%s/about.json", folder);

	if (!state_has(state, path))
		return 0;
	if (json_load_versioned(state, path, 4 * KIB, STATE_VERSION, out, err) < 0)
		return -err->code;
	if (!json_get_string(*out, "stage", NULL))
		return error_set(err, EBADMSG, "the stored %s is damaged", path);
	return 0;
}

static int sync_project(int project, struct error *err)
{
	return syncfs(project) < 0 ? error_sys(err, "cannot write the project to disk") : 0;
}

static int remove_stage(int project, json_object *about, struct error *err)
{
	const char *name = json_get_string(about, "stage", NULL);

	if (name && (file_remove_tree(project, name) < 0 || fsync(project) < 0))
		return error_sys(err, "cannot remove %s from the project", name);
	return 0;
}

static int finish(int state, int project, struct error *err)
{
	autojson json_object *about = NULL;

	if (load_about(state, "committed", &about, err) < 0 ||
	    remove_stage(project, about, err) < 0)
		return -err->code;
	if (file_remove_tree(state, "last") < 0)
		return error_sys(err, "cannot remove the record of the apply before");
	return state_rename(state, "committed", "last", err);
}

static int roll_back(int state, int project, struct error *err)
{
	autojson json_object *about = NULL;
	autofile FILE *journal = NULL;
	struct steps steps;

	if (load_about(state, "pending", &about, err) < 0 ||
	    state_open(state, "pending/steps", &journal, err) < 0)
		return -err->code;
	if (journal) {
		const char *name = json_get_string(about, "stage", "?");
		autoclose int fd = parcel_open(project, name, O_PATH | O_DIRECTORY);
		autoclose int pending = parcel_open(state, "pending", O_RDONLY | O_DIRECTORY);

		if (fd < 0) {
			error_set(err, ESTALE, "an interrupted apply left %s, which is gone", name);
			return error_hint(err,
					  "mount the project folder, or put it back as it was");
		}
		if (steps_load(journal, &steps, err) < 0 ||
		    stage_roll_back(&(struct stage){ project, fd, &steps }, err) < 0 ||
		    sync_project(project, err) < 0)
			return -err->code;
		/* Were the journal to outlast the stage, it would tell of moves that are undone. */
		if (unlinkat(pending, "steps", 0) < 0 || fsync(pending) < 0)
			return error_sys(err, "cannot remove the journal");
	}
	if (remove_stage(project, about, err) < 0)
		return -err->code;
	return file_remove_tree(state, "pending") < 0 ? error_sys(err, "cannot remove the journal")
						      : 0;
}

int transaction_recover(int state, int project, struct error *err)
{
	if (state_has(state, "committed"))
		return finish(state, project, err);
	return state_has(state, "pending") ? roll_back(state, project, err) : 0;
}

/* The name is on disk before the stage is, so that no stage is ever forgotten. */
static int make_stage(int state, int project, bool undo, struct error *err)
{
	autojson json_object *about = json_object_new_object();
	uint64_t unique;

	if (getrandom(&unique, sizeof unique, 0) < 0)
		return error_sys(err, "cannot choose a name");

	autofree char *name = xasprintf(".sandbox-apply-%016" PRIx64, unique);
	json_set_int(about, "version", STATE_VERSION);
	json_set_string(about, "stage", name);
	json_set_bool(about, "undo", undo);
	if (json_save(state, "pending/about.json", about, FILE_DURABLE, err) < 0)
		return -err->code;

	int fd = fsync(state) < 0 || mkdirat(project, name, 0700) < 0
			 ? -1
			 : parcel_open(project, name, O_PATH | O_DIRECTORY);
	return fd < 0 ? error_sys(err, "cannot write in the project folder") : fd;
}

static int record_applied(int state, const struct tree *tree, struct error *err)
{
	if (linkat(state, tree ? "last/applied" : "last/previous", state,
		   tree ? "pending/previous" : "pending/applied", 0) < 0 &&
	    errno != ENOENT)
		return error_sys(err, "cannot write in the sandbox's state");
	if (!tree)
		return 0;

	autofile FILE *applied = node_new_file(state, "pending/applied");
	if (!applied)
		return error_sys(err, "cannot write in the sandbox's state");
	if (tree_write_applied(tree, applied, err) < 0)
		return error_wrap(err, "the sandbox's state");
	return state_flush(applied, err);
}

static int attempt(int state, int project, const struct steps *steps, const struct tree *tree,
		   struct error *err)
{
	autoclose int pending = file_make_folder(state, "pending", 0700, err);
	autoclose int fd = pending < 0 ? pending : make_stage(state, project, !tree, err);
	const struct stage stage = { project, fd, steps };

	if (fd < 0)
		return fd;

	autofile FILE *journal = node_new_file(pending, "draft");
	if (!journal)
		return error_sys(err, "cannot write the journal");
	/* All that needs room is written, and on disk, before the first file moves. */
	if (record_applied(state, tree, err) < 0 || steps_begin(journal, err) < 0 ||
	    stage_prepare(&stage, journal, err) < 0 || state_flush(journal, err) < 0 ||
	    sync_project(project, err) < 0 || state_rename(pending, "draft", "steps", err) < 0 ||
	    stage_move_in(&stage, err) < 0 || sync_project(project, err) < 0)
		return -err->code;
	if (renameat(state, "pending", state, "committed") < 0)
		return error_sys(err, "cannot write in the sandbox's state");
	return 0;
}

int transaction_run(int state, int project, const struct steps *steps, const struct tree *tree,
		    struct error *err)
{
	struct error later;

	if (attempt(state, project, steps, tree, err) == 0) {
		/* Were the decision lost in a power cut, a rollback would need the stage. */
		if (fsync(state) < 0)
			error_sys(err, "cannot write in the sandbox's state");
		else if (finish(state, project, err) == 0)
			return 0;
		return error_hint(err, "the files were written; the next apply will tidy up");
	}
	if (roll_back(state, project, &later) < 0)
		return error_hint(err, "the next apply will finish rolling back (%s)",
				  later.message);
	return *err->hint ? -err->code : error_hint(err, "the project is as it was");
}

int transaction_last_apply(int state, struct steps *out, struct error *err)
{
	autojson json_object *about = NULL;
	FILE *journal;

	if (load_about(state, "last", &about, err) < 0 ||
	    state_open(state, "last/steps", &journal, err) < 0)
		return -err->code;
	if (!journal || json_get_bool(about, "undo")) {
		error_set(err, ENOENT, "there is no apply to undo");
		return error_hint(err, "only the latest apply can be undone, and only once");
	}
	return steps_load(journal, out, err);
}
