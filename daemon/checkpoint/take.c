#include "daemon/checkpoint/take.h"

#include "common/handover.h"
#include "common/snapshot.h"
#include "common/units.h"
#include "common/x86.h"
#include "daemon/checkpoint/files.h"
#include "daemon/checkpoint/portable.h"
#include "daemon/checkpoint/retain.h"
#include "daemon/node.h"
#include "daemon/start/template.h"

#define AUTOMATIC_TAG "step-"

static const char *const parts[HANDOVER_PARTS] = {
	[HANDOVER_MEMORY] = PART_MEMORY,
	[HANDOVER_DISK] = PART_DISK,
	[HANDOVER_STATE] = PART_STATE,
};

static bool is_snapshot(const char *path, const char *id)
{
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct snapshot_trailer trailer;
	struct error ignored;

	return fd >= 0 && snapshot_read_trailer(fd, &trailer, &ignored) == 0 &&
	       streq(snapshot_name(trailer.id).text, id);
}

/* The first checkpoint of a guest that started from a template holds only what differs from it. */
static int add_template(struct task *task, const char *id, struct error *err)
{
	autojson json_object *step = json_object_new_object();
	struct digest digest;
	autofree char *path = digest_parse(step_get(task->facts, "template"), &digest)
				      ? template_path(&digest)
				      : NULL;

	if (!path || !is_snapshot(path, id)) {
		error_set(err, EBADMSG,
			  "the checkpoint or template that it went on from is missing");
		return error_hint(err, "stop it and start it, or roll it back");
	}
	json_set_string(step, "id", id);
	json_set_string(step, "kind", KIND_TEMPLATE);
	if (files_adopt(&task->tree, step, PART_MEMORY, path, &digest, err) < 0)
		return -err->code;
	tree_add(&task->tree, step);
	return 0;
}

/* After a rollback, the guest is as its checkpoint's was, whatever the sandbox was launched with.
 */
static void describe_guest(const struct task *task, json_object *parent, json_object *step)
{
	static const char *const shape[] = { "backend", "emulated", "guest_memory", "vcpus" };
	static const char *const digests[] = { "kernel", "init", "image", "workspace" };

	if (json_get(parent, "machine")) {
		json_copy(step, parent, "machine");
		json_copy(step, parent, "digests");
		return;
	}

	autofree char *cpu = x86_describe_cpu();
	json_object *machine = json_set_object(step, "machine");
	json_object *booted = json_set_object(step, "digests");
	for (size_t i = 0; i < ARRAY_LEN(shape); i++)
		json_copy(machine, task->facts, shape[i]);
	json_set_string(machine, "cpu", cpu);
	for (size_t i = 0; i < ARRAY_LEN(digests); i++)
		json_copy(booted, json_get(task->facts, "digests"), digests[i]);
}

/* A checkpoint that could never be restored is worse than a refusal. */
static int check_ancestors(const struct tree *tree, json_object *parent, struct error *err)
{
	autojson json_object *chain = tree_chain(tree, parent);

	JSON_FOREACH(step, chain) {
		/* An ancestor's own state is not needed. */
		for (size_t i = 0; i < HANDOVER_STATE; i++) {
			if (!json_get(json_get(step.value, "files"), parts[i]))
				continue;

			autoclose int fd = files_open(tree, step.value, parts[i], err);
			if (fd < 0)
				return error_hint(err, "stop it and start it, or roll it back to "
						       "one that is whole");
		}
	}
	return 0;
}

static int save_guest(struct task *task, json_object *step, struct error *err)
{
	CLEANUP(file_close_all) struct buf drafts = { 0 };
	struct snapshot_trailer trailer;

	for (size_t i = 0; i < HANDOVER_PARTS; i++) {
		int fd = files_draft(&task->tree, err);

		if (fd < 0)
			return fd;
		buf_add(&drafts, &fd, sizeof fd);
	}

	const int *fds = (const void *)drafts.data;
	if (task_ask_shim(task, task_message(task, "checkpoint"), fds, HANDOVER_PARTS, NULL, err) <
		    0 ||
	    snapshot_read_trailer(fds[HANDOVER_MEMORY], &trailer, err) < 0)
		return -err->code;

	const struct snapshot_name parent = snapshot_name(trailer.parent);
	if (*parent.text && !tree_find(&task->tree, "id", parent.text) &&
	    add_template(task, parent.text, err) < 0)
		return -err->code;
	if (check_ancestors(&task->tree, tree_find(&task->tree, "id", parent.text), err) < 0)
		return -err->code;
	json_set_string(step, "id", snapshot_name(trailer.id).text);
	json_set_string(step, "parent", *parent.text ? parent.text : NULL);
	json_set_string(step, "kind", KIND_MEMORY);
	describe_guest(task, tree_find(&task->tree, "id", parent.text), step);
	for (size_t i = 0; i < HANDOVER_PARTS; i++)
		if (files_add(&task->tree, step, parts[i], fds[i], err) < 0)
			return -err->code;
	return 0;
}

static void give_tag(struct tree *tree, json_object *step, const char *tag)
{
	autofree char *automatic = NULL;

	while (!tag && (!automatic || tree_find(tree, "tag", automatic))) {
		free(automatic);
		automatic = xasprintf(AUTOMATIC_TAG "%lld", (long long)++tree->serial);
	}
	if (automatic)
		json_set_bool(step, "automatic", true);
	if (automatic || *tag)
		json_set_string(step, "tag", tag ?: automatic);
}

static int check_tag(const struct tree *tree, const char *tag, bool replace, struct error *err)
{
	if (!tag || !*tag || replace || !tree_find(tree, "tag", tag))
		return 0;
	error_set(err, EEXIST, "it has a checkpoint named %s already", tag);
	return error_hint(err, "choose another name, or add --replace");
}

/* Gives the id of the step that the guest's next memory checkpoint will follow. */
static int fill_step(struct task *task, unsigned flags, const struct node_checkpoints *limits,
		     json_object *step, char **base, struct error *err)
{
	struct snapshot_name last = { "" };

	json_set_string(step, "created", units_now().text);
	if (!(flags & TAKE_PORTABLE)) {
		if (save_guest(task, step, err) < 0)
			return -err->code;
		*base = xstrdup(step_get(step, "id"));
		return 0;
	}
	if (portable_dump(task, limits, step, err) < 0 || task_ask_base(task, &last, err) < 0)
		return -err->code;
	*base = xstrdup(last.text);
	return 0;
}

int take_checkpoint(struct task *task, const char *tag, unsigned flags, struct error *err)
{
	autofree char *base = NULL;
	struct tree *tree = &task->tree;
	json_object *replaced = tree_find(tree, "tag", tag ?: "");
	autojson json_object *step = json_object_new_object();
	autojson json_object *dropped = json_object_new_array();
	struct node_checkpoints limits;

	if (check_tag(tree, tag, flags & TAKE_REPLACE, err) < 0 ||
	    node_load_checkpoints(&limits, err) < 0 ||
	    retain_check_room(tree, &limits, replaced || (tag && !*tag), err) < 0 ||
	    fill_step(task, flags, &limits, step, &base, err) < 0)
		return -err->code;

	if (replaced) {
		json_object_array_add(dropped, json_object_new_string(tag));
		json_object_object_del(replaced, "tag");
	}
	give_tag(tree, step, tag);
	tree_add(tree, step);
	if (retain_within(tree, &limits, base, dropped, err) < 0)
		return -err->code;

	task->step = step;
	json_set(task_record(task, "checkpoint"), "dropped",
		 json_length(dropped) ? take(dropped) : NULL);
	return 0;
}
