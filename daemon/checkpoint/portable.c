#include "daemon/checkpoint/portable.h"

#include <sys/random.h>

#include "common/text.h"
#include "daemon/checkpoint/files.h"
#include "daemon/image/tools.h"

static void describe_source(const struct task *task, const struct digest *tools, json_object *step)
{
	static const char *const shape[] = { "backend", "emulated", "guest_memory", "vcpus" };
	static const char *const digests[] = { "kernel", "init", "image", "workspace" };
	json_object *machine = json_set_object(step, "machine");
	json_object *booted = json_set_object(step, "digests");
	uint8_t id[16];
	char text[2 * sizeof id + 1];

	if (getrandom(id, sizeof id, 0) != sizeof id)
		abort();
	text_to_hex(id, sizeof id, text);
	json_set_string(step, "id", text);
	json_set_string(step, "kind", KIND_PORTABLE);
	for (size_t i = 0; i < ARRAY_LEN(shape); i++)
		json_copy(machine, task->facts, shape[i]);
	for (size_t i = 0; i < ARRAY_LEN(digests); i++)
		json_copy(booted, json_get(task->facts, "digests"), digests[i]);
	json_set_string(booted, "tools", tools->text);
}

int portable_dump(struct task *task, const struct node_checkpoints *limits, json_object *step,
		  struct error *err)
{
	const struct ceilings *ceilings = &task->plan.policy.ceilings;
	autojson json_object *reply = NULL;
	struct digest digest;
	autoclose int tools = tools_make(&digest, err);
	autoclose int draft = tools < 0 ? tools : files_draft(&task->tree, err);

	if (draft < 0)
		return draft;

	json_object *message = message_new("dump");
	json_set_string(message, "tools", digest.text);
	json_set(message, "by", request_peer(task->request));
	/* All of it has been on the disk, but an archive takes more room for a small file. */
	json_set_int(message, "limit", (int64_t)MIN(limits->bytes, 2 * ceilings->disk));
	if (task_ask_shim(task, message, (int[]){ tools, draft }, 2, &reply, err) < 0)
		return -err->code;
	describe_source(task, &digest, step);
	json_copy(step, reply, "placeholders");
	return files_add(&task->tree, step, PART_DUMP, draft, err);
}

int portable_check(const struct tree *tree, json_object *step, struct error *err)
{
	struct digest digest;
	autoclose int dump = files_open(tree, step, PART_DUMP, err);
	autoclose int tools = dump < 0 ? dump : tools_make(&digest, err);

	return MIN(tools, 0);
}

int portable_add_to_launch(struct preparation *preparation, struct error *err)
{
	json_object *from = json_get(preparation->facts, "from");
	autotree struct tree tree = { 0 };
	struct digest digest;

	if (!step_is_portable(from))
		return 0;
	if (tree_open(preparation->id, preparation->folder, &tree, err) < 0)
		return -err->code;

	json_object *step = tree_find(&tree, "id", step_get(from, "id"));
	autoclose int dump = files_open(&tree, step, PART_DUMP, err);
	autoclose int tools = dump < 0 ? dump : tools_make(&digest, err);
	if (tools < 0)
		return error_wrap(err, "cannot restore %s", preparation->plan.name);

	json_set_string(json_get(preparation->facts, "digests"), "tools", digest.text);
	json_set_int(preparation->machine, "portable",
		     (int64_t)(preparation->fds.length / sizeof(int)));
	if (json_object_is_type(json_get(step, "placeholders"), json_type_object))
		json_copy(preparation->machine, step, "placeholders");
	buf_add(&preparation->fds, (int[]){ take_fd(&tools), take_fd(&dump) }, 2 * sizeof(int));
	return 0;
}
