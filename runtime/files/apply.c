#include "runtime/files/apply.h"

#include <inttypes.h>

#include "common/strv.h"
#include "common/text.h"
#include "runtime/files/git.h"
#include "runtime/files/review.h"
#include "runtime/files/state.h"
#include "runtime/files/transaction.h"

struct plan {
	struct apply *apply;
	const struct tree *tree;
	struct buf steps;
	struct buf merged; /* the lines that tell of merges, for when they have happened */
	FILE *spool;       /* holds the merged files */
	uint64_t conflicts;
};

static void plan_free(struct plan *plan)
{
	buf_free(&plan->steps);
	buf_free(&plan->merged);
	parcel_close(&plan->spool);
}

static int conflict(struct plan *plan, const char *path, const char *reason)
{
	autofree char *shown = text_escape(*path ? path : ".");

	fprintf(plan->apply->report, "conflict: %s (%s)\n", shown, reason);
	plan->conflicts++;
	return 0;
}

/* Fills in what the step finds in the project. */
static int look(const struct plan *plan, struct step *step, struct node *host, struct error *err)
{
	struct stat status;
	int reachable = node_open(plan->apply->project, step->path, host, &status, err);

	step->found = steps_stamp(&status);
	step->orphan = reachable == 0;
	return reachable;
}

/* Returns 1 if the text merges cleanly. */
static int merge_text(struct plan *plan, const struct item *item, const struct node *host,
		      struct node *out, struct error *err)
{
	const struct node *nodes[] = { &item->base, host, &item->guest };
	autobuf struct buf base = { 0 }, ours = { 0 }, theirs = { 0 };
	struct buf *texts[] = { &base, &ours, &theirs };
	git_merge_file_input inputs[ARRAY_LEN(nodes)];
	CLEANUP(git_merge_file_result_free) git_merge_file_result merged = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
		int is_text = node_load_text(nodes[i], texts[i], err);

		if (is_text <= 0)
			return is_text;
		inputs[i] = (git_merge_file_input){ GIT_MERGE_FILE_INPUT_VERSION, texts[i]->data,
						    texts[i]->length };
	}
	if (git_merge_file(&merged, &inputs[0], &inputs[1], &inputs[2], NULL) < 0)
		return git_failed(err, "cannot merge");
	if (!merged.automergeable)
		return 0;

	*out = (struct node){ out->mode, fileno(plan->spool), merged.len, ftello(plan->spool) };
	if ((merged.len && fwrite(merged.ptr, merged.len, 1, plan->spool) != 1) ||
	    fflush(plan->spool) != 0)
		return error_sys(err, "cannot write in the sandbox's state");
	return 1;
}

/* The mode and the contents merge separately. Returns 1 if both do. */
static int merge(struct plan *plan, const struct item *item, const struct node *host,
		 struct step *step, struct error *err)
{
	if (!S_ISREG(item->base.mode) || !S_ISREG(host->mode) || !S_ISREG(item->guest.mode))
		return 0;

	mode_t base = node_permissions(&item->base), ours = node_permissions(host);
	mode_t theirs = node_permissions(&item->guest);
	if (ours != base && theirs != base && ours != theirs)
		return 0;
	step->after.mode = S_IFREG | (theirs == base ? ours : theirs);

	int same = node_same_bytes(host, &item->base, err);
	if (same)
		return same;
	same = node_same_bytes(&item->guest, &item->base, err)
		       ?: node_same_bytes(&item->guest, host, err);
	step->keeps_bytes = same > 0;
	return same ?: merge_text(plan, item, host, &step->after, err);
}

/* The user may have made links since the snapshot, which the review could not know of. */
static char *read_link(const void *context, unsigned view, const char *path)
{
	const struct plan *plan = context;
	const struct item *item = tree_find(plan->tree, path);

	if (view)
		return parcel_read_link(plan->apply->project, path);
	return item ? node_link(&item->guest) : NULL;
}

static int plan_change(struct plan *plan, const struct item *item, struct error *err)
{
	struct step step = { item->path, .after = item->guest };
	autonode struct node host = NODE_CLOSED;
	autofree char *target = node_link(&item->guest);

	if (look(plan, &step, &host, err) < 0)
		return -err->code;

	int result = node_same(&host, &item->guest, err);
	if (result)
		return result;
	if (target &&
	    !parcel_link_stays(item->path, target, &(struct parcel_views){ read_link, plan, 2 }))
		return conflict(plan, item->path, "it would leave the project by a link of yours");

	result = node_same(&host, &item->base, err);
	if (result == 0 && (result = merge(plan, item, &host, &step, err)) > 0) {
		autofree char *shown = text_escape(item->path);

		buf_printf(&plan->merged, "merged with your changes: %s\n", shown);
		plan->apply->merged++;
	}
	if (result == 0)
		return conflict(plan, item->path,
				!host.mode ? "you deleted it, and the sandbox changed it"
				: item->base.mode
					? "you changed it too, and the changes do not merge"
					: "you created it too");
	buf_add(&plan->steps, &step, sizeof step);
	return result;
}

/* The same goes for repositories, and for parts of one that the guest's files would complete. */
static void check_repositories(struct plan *plan)
{
	const struct tree *tree = plan->tree;
	autofree bool *checked = xcalloc(tree->count, sizeof *checked);

	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		for (const struct item *up = item->parent;
		     item->selected && up && !checked[up - tree->items]; up = up->parent) {
			checked[up - tree->items] = true;
			if (!review_is_repository(up->marks) &&
			    review_is_repository(review_host_marks(up, plan->apply->project)))
				conflict(plan, up->path, "with your files, it is a git repository");
		}
	}
}

/* Returns 1 if the steps remove all that is in the folder. */
static int is_emptied(const struct plan *plan, const struct steps *steps, const char *path,
		      struct error *err)
{
	autoclose int folder = parcel_open(plan->apply->project, path, O_PATH | O_DIRECTORY);
	autostrv char **names = NULL;

	if (folder < 0)
		return error_sys(err, "cannot open %s", path);
	if (parcel_list(folder, &names, err) < 0)
		return error_wrap(err, "%s", path);
	STRV_FOREACH(name, names) {
		autofree char *below = xasprintf("%s/%s", path, *name);
		const struct step *step = steps_find(steps, below);

		if (!step || step->dropped)
			return 0;
	}
	return 1;
}

/* Checks each step against the folders around it. One that holds the user's files stays. */
static int settle(struct plan *plan, struct steps *steps, struct error *err)
{
	for (size_t i = steps->count; i-- > 0;) {
		struct step *step = &steps->list[i];

		if (step->orphan) {
			autofree char *folder = xstrdup(step->path);

			*strrchr(folder, '/') = '\0';
			if (!steps_find(steps, folder))
				conflict(plan, step->path, "you deleted or replaced its folder");
		} else if (S_ISDIR(step->found.mode)) {
			int emptied = is_emptied(plan, steps, step->path, err);

			if (emptied < 0)
				return emptied;
			step->dropped = !emptied;
			if (!emptied && step->after.mode)
				conflict(plan, step->path, "you added files to the folder");
		}
	}

	size_t kept = 0;
	for (size_t i = 0; i < steps->count; i++)
		if (!steps->list[i].dropped)
			steps->list[kept++] = steps->list[i];
	steps->count = kept;
	return 0;
}

static int run(struct plan *plan, const char *hint, struct error *err)
{
	struct steps steps = { (void *)buf_text(&plan->steps),
			       plan->steps.length / sizeof(struct step) };

	if (settle(plan, &steps, err) < 0)
		return -err->code;
	if (plan->conflicts) {
		error_set(err, EEXIST,
			  "%" PRIu64 " %s with your own changes, so nothing was written",
			  plan->conflicts,
			  plan->conflicts == 1 ? "path conflicts" : "paths conflict");
		return error_hint(err, "%s", hint);
	}
	return transaction_run(plan->apply->state, plan->apply->project, &steps, plan->tree, err);
}

int apply_selected(struct apply *apply, const struct tree *tree, struct error *err)
{
	CLEANUP(plan_free) struct plan plan = { apply, tree };
	autoclose int scratch = state_scratch(apply->state, err);

	if (scratch < 0)
		return scratch;

	int spool = openat(scratch, "merged", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (spool < 0 || !(plan.spool = fdopen(spool, "w")))
		return error_sys(err, "cannot write in the sandbox's state");
	check_repositories(&plan);
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		if (item->selected && plan_change(&plan, item, err) < 0)
			return -err->code;
		apply->done += item->selected && review_counts(item);
	}
	/* An apply of nothing must not cost the user the undo of the one before. */
	if (apply->done == 0)
		return 0;
	if (run(&plan, "apply the other paths by name, or set your changes aside first", err) < 0)
		return -err->code;
	fputs(buf_text(&plan.merged), apply->report);
	return 0;
}

static int plan_reversal(struct plan *plan, const struct step *made, struct error *err)
{
	struct step step = { made->path, .after = made->before, .restores = &made->found };
	autonode struct node host = NODE_CLOSED;
	uint8_t hash[NODE_HASH_SIZE];

	if (look(plan, &step, &host, err) < 0 || node_hash(&host, hash, err) < 0)
		return -err->code;

	int same = node_same(&host, &made->before, err);
	if (same)
		return same;
	if ((host.mode ^ made->after.mode) & S_IFMT ||
	    (S_ISREG(host.mode) && host.mode != made->after.mode) ||
	    (host.mode && memcmp(hash, made->hash, sizeof hash) != 0))
		return conflict(plan, made->path, "you changed it after the apply");
	buf_add(&plan->steps, &step, sizeof step);
	plan->apply->done++;
	return 0;
}

int apply_undo(struct apply *apply, struct error *err)
{
	CLEANUP(plan_free) struct plan plan = { apply };
	struct steps made;

	if (transaction_last_apply(apply->state, &made, err) < 0)
		return -err->code;
	for (size_t i = 0; i < made.count; i++)
		if (plan_reversal(&plan, &made.list[i], err) < 0)
			return -err->code;
	return run(&plan, "set your later changes aside first", err);
}
