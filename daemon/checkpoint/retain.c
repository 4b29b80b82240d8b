#include "daemon/checkpoint/retain.h"

#include "common/units.h"
#include "daemon/checkpoint/files.h"

/* Merging copies all that a run of steps holds, so it waits until there are this many to merge. */
#define MOST_IDLE_STEPS 32

static bool is_wanted(json_object *step, const char *base)
{
	return json_get(step, "tag") || streq(step_get(step, "id"), base);
}

/* By the id of each step that has any. */
static json_object *count_children(const struct tree *tree)
{
	json_object *counts = json_object_new_object();

	JSON_FOREACH(step, tree->steps) {
		const char *parent = step_get(step.value, "parent");

		json_set_int(counts, parent, json_get_int(counts, parent, 0) + 1);
	}
	return counts;
}

static void drop_leaves(struct tree *tree, const char *base)
{
	autojson json_object *children = count_children(tree);

	for (size_t i = json_length(tree->steps); i-- > 0;) {
		json_object *step = json_object_array_get_idx(tree->steps, i);
		const char *parent = step_get(step, "parent");

		if (is_wanted(step, base) || json_get_int(children, step_get(step, "id"), 0) > 0)
			continue;
		json_set_int(children, parent, json_get_int(children, parent, 0) - 1);
		json_object_array_del_idx(tree->steps, i, 1);
	}
}

/* A template is shared with other sandboxes, and mapped instead of copied. */
static bool is_idle(json_object *step, json_object *children, const char *base)
{
	return !is_wanted(step, base) && json_get_int(children, step_get(step, "id"), 0) == 1 &&
	       streq(step_get(step, "kind"), KIND_MEMORY);
}

static int merge_part(struct tree *tree, json_object *run, json_object *merged, const char *part,
		      struct error *err)
{
	autoclose int draft = files_merge(tree, run, part, err);

	return draft < 0 ? draft : files_add(tree, merged, part, draft, err);
}

/*
 * The step takes in the idle ones that lead to it, which are left as leaves. It changes only once
 * both parts are there, since the tree is saved after a failure too.
 */
static int absorb(struct tree *tree, json_object *step, json_object *children, const char *base,
		  struct error *err)
{
	autojson json_object *run = tree_chain(tree, step);
	autojson json_object *merged = json_object_new_object();
	size_t first = json_length(run) - 1;

	while (is_idle(json_object_array_get_idx(run, first - 1), children, base) && --first > 0)
		;
	json_object_array_del_idx(run, 0, first);
	if (merge_part(tree, run, merged, PART_MEMORY, err) < 0 ||
	    merge_part(tree, run, merged, PART_DISK, err) < 0)
		return -err->code;
	json_copy(json_get(step, "files"), json_get(merged, "files"), PART_MEMORY);
	json_copy(json_get(step, "files"), json_get(merged, "files"), PART_DISK);
	json_object_object_del(step, "parent");
	json_copy(step, json_object_array_get_idx(run, 0), "parent");
	return 0;
}

static int merge_idle(struct tree *tree, const char *base, size_t tolerated, struct error *err)
{
	drop_leaves(tree, base);

	autojson json_object *children = count_children(tree);
	autojson json_object *idle = json_object_new_object();
	JSON_FOREACH(step, tree->steps)
		if (is_idle(step.value, children, base))
			json_set_bool(idle, step_get(step.value, "id"), true);
	if ((size_t)json_object_object_length(idle) <= tolerated)
		return 0;

	JSON_FOREACH(step, tree->steps) {
		if (json_get(idle, step_get(step.value, "id")) ||
		    !json_get(idle, step_get(step.value, "parent")))
			continue;
		/* What cannot be read cannot be merged, and must not keep the rest from going. */
		if (absorb(tree, step.value, children, base, err) < 0 && err->code != EBADMSG)
			return -err->code;
	}
	drop_leaves(tree, base);
	return 0;
}

int retain_compact(struct tree *tree, const char *base, struct error *err)
{
	return merge_idle(tree, base, 0, err);
}

/* Quota */

struct tally {
	uint64_t count, automatic, bytes;
};

static struct tally tally_of(const struct tree *tree)
{
	struct tally tally = { 0 };

	JSON_FOREACH(step, tree->steps) {
		const bool tagged = json_get(step.value, "tag") != NULL;

		tally.count += tagged;
		tally.automatic += tagged && json_get_bool(step.value, "automatic");
		tally.bytes += step_size(step.value);
	}
	return tally;
}

static int refuse(const struct tree *tree, const char *key, struct error *err)
{
	return error_hint(err,
			  "remove some (sandboxctl checkpoint ls %s), or raise checkpoints.%s in "
			  "the node policy",
			  tree->id, key);
}

int retain_check_room(const struct tree *tree, const struct node_checkpoints *limits, bool replaces,
		      struct error *err)
{
	const struct tally tally = tally_of(tree);

	if (limits->count == 0) {
		error_set(err, EPERM, "the node policy allows no checkpoints");
		return error_hint(err, "raise checkpoints.count there");
	}
	if (replaces || tally.count - tally.automatic < limits->count)
		return 0;
	error_set(err, EPERM, "a sandbox may have %llu checkpoints",
		  (unsigned long long)limits->count);
	return refuse(tree, "count", err);
}

/* Never the one that was just added. */
static bool drop_oldest(struct tree *tree, const char *base, json_object *dropped)
{
	JSON_FOREACH(step, tree->steps) {
		if (!json_get(step.value, "tag") || !json_get_bool(step.value, "automatic") ||
		    streq(step_get(step.value, "id"), base) ||
		    step.next == json_length(tree->steps))
			continue;
		json_object_array_add(dropped, json_object_get(json_get(step.value, "tag")));
		json_object_object_del(step.value, "tag");
		return true;
	}
	return false;
}

int retain_within(struct tree *tree, const struct node_checkpoints *limits, const char *base,
		  json_object *dropped, struct error *err)
{
	struct tally tally;

	do
		tally = tally_of(tree);
	while ((tally.automatic > limits->automatic || tally.count > limits->count) &&
	       drop_oldest(tree, base, dropped));
	if (merge_idle(tree, base, tally.bytes > limits->bytes ? 0 : MOST_IDLE_STEPS, err) < 0)
		return -err->code;

	/* Half at a time, since each round copies what is left. */
	while ((tally = tally_of(tree)).bytes > limits->bytes) {
		if (!drop_oldest(tree, base, dropped)) {
			error_set(err, EPERM,
				  "the sandbox's checkpoints would take %s, and may take %s",
				  units_size(tally.bytes).text, units_size(limits->bytes).text);
			return refuse(tree, "bytes", err);
		}
		for (uint64_t i = 1; i < tally.automatic / 2; i++)
			drop_oldest(tree, base, dropped);
		if (merge_idle(tree, base, 0, err) < 0)
			return -err->code;
	}
	return 0;
}
