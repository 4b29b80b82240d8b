#include "daemon/checkpoint/restore.h"

#include "common/host.h"
#include "common/scratch.h"
#include "common/units.h"
#include "common/x86.h"
#include "daemon/checkpoint/files.h"
#include "daemon/checkpoint/portable.h"
#include "daemon/daemon.h"

/* A smaller disk is as quickly built anew. */
#define LEAST_PATCHED (8 * MIB)
#define MOVE_HINT "a checkpoint that can move is made with: sandboxctl checkpoint --portable"

static int check_host(json_object *machine, struct error *err)
{
	CLEANUP(host_free_settings) struct host_settings settings = { 0 };
	CLEANUP(host_free_vmm) struct host_vmm vmm = { 0 };
	autofree char *cpu = x86_describe_cpu();
	const bool emulated = json_get_bool(machine, "emulated");

	if (host_load_settings(&sandboxd.home, &settings, err) < 0 ||
	    host_choose_vmm(&settings, &vmm, err) < 0)
		return -err->code;
	if (!streq(vmm.backend, step_get(machine, "backend")) || vmm.emulated != emulated)
		error_set(err, ENOTSUP, "the checkpoint is of %s%.20s, and this host now runs %s%s",
			  emulated ? "emulated " : "", step_get(machine, "backend"),
			  vmm.emulated ? "emulated " : "", vmm.backend);
	else if (!streq(cpu, step_get(machine, "cpu")))
		error_set(err, ENOTSUP, "the checkpoint was taken on another kind of CPU");
	else
		return 0;
	return error_hint(err, MOVE_HINT);
}

int restore_check(json_object *step, const struct ceilings *ceilings, struct error *err)
{
	json_object *machine = json_get(step, "machine");
	const uint64_t memory = json_get_int(machine, "guest_memory", 0);
	const uint64_t vcpus = json_get_int(machine, "vcpus", 0);
	struct plan_size size;

	if (step_is_portable(step))
		return 0;
	if (!streq(step_get(step, "kind"), KIND_MEMORY))
		return error_set(err, ENOTSUP,
				 "this release does not know checkpoints of kind %.20s",
				 step_get(step, "kind"));
	if (check_host(machine, err) < 0 ||
	    plan_size_machine(ceilings, json_get_bool(machine, "emulated"), &size, err) < 0)
		return -err->code;
	if (vcpus == 0 || vcpus > PLAN_MAX_VCPUS)
		return error_set(err, EBADMSG, "the checkpoint's machine is impossible");
	if (memory <= size.guest_memory)
		return 0;
	error_set(err, ENOTSUP, "the checkpoint's guest has %s, and the ceiling now leaves it %s",
		  units_size(memory).text, units_size(size.guest_memory).text);
	return error_hint(err, "raise it again with: sandboxctl update --memory");
}

static int build_disk(const struct tree *tree, json_object *steps, uint64_t ceiling,
		      struct error *err)
{
	autofree char *path = xasprintf("%s/" FILE_NEW_SCRATCH, tree->folder);
	CLEANUP(file_close_all) struct buf fds = { 0 };
	CLEANUP(snapshot_close_chain) struct snapshot_chain chain = { 0 };

	if (files_open_chain(tree, steps, PART_DISK, &fds, err) < 0 ||
	    snapshot_open_chain((const void *)fds.data, fds.length / sizeof(int), &chain, err) < 0)
		return -err->code;

	const uint64_t size = chain.trailers->shape.memory;
	if (!snapshot_is_root(chain.trailers))
		return error_set(err, EBADMSG,
				 "the first part of the checkpoint's disk is missing");
	if (size > ceiling)
		return error_set(err, ENOTSUP, "the checkpoint's disk is %s, and the ceiling is %s",
				 units_size(size).text, units_size(ceiling).text);

	unlink(path);
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
		return error_sys(err, "cannot create %s", path);
	return scratch_write(&chain, fd, err);
}

/* The shim opens them again, since a chain may have more files than a message can carry. */
static json_object *check_file(const struct tree *tree, json_object *step, const char *part,
			       struct error *err)
{
	autoclose int fd = files_open(tree, step, part, err);
	autofree char *path = files_path(step, part);

	return fd < 0 ? NULL : json_object_new_string(path);
}

static uint64_t disk_size(json_object *step)
{
	return json_get_int(json_get(json_get(step, "files"), PART_DISK), "size", 0);
}

/* Gives NULL where a patch is of no use, or a file is bad: building the disk will say which. */
static json_object *plan_patch(const struct tree *tree, json_object *chain, const char *base)
{
	autojson json_object *other = tree_chain(tree, tree_find(tree, "id", base));
	autojson json_object *patch = json_object_new_object();
	CLEANUP(file_close_all) struct buf fds = { 0 };
	json_object *disk = json_set_array(patch, "disk"), *left = json_set_array(patch, "left"),
		    *name;
	size_t common = 0;
	uint64_t size = 0;
	struct error ignored;

	while (common < json_length(chain) &&
	       json_object_array_get_idx(chain, common) == json_object_array_get_idx(other, common))
		common++;
	if (common == 0 || files_open_chain(tree, chain, PART_DISK, &fds, &ignored) < 0)
		return NULL;

	const size_t root = json_length(chain) - fds.length / sizeof(int);
	for (size_t i = root; i < json_length(chain); i++) {
		autofree char *path = files_path(json_object_array_get_idx(chain, i), PART_DISK);

		json_object_array_add(disk, json_object_new_string(path));
		size += disk_size(json_object_array_get_idx(chain, i));
	}
	if (root >= common || size < LEAST_PATCHED)
		return NULL;
	for (size_t i = common; i < json_length(other); i++) {
		if (!(name = check_file(tree, json_object_array_get_idx(other, i), PART_DISK,
					&ignored)))
			return NULL;
		json_object_array_add(left, name);
	}
	json_set_string(patch, "base", base);
	json_set_int(patch, "shared", (int64_t)(common - root));
	return take(patch);
}

int restore_prepare(const struct tree *tree, json_object *step, const struct ceilings *ceilings,
		    const char *base, json_object **restore, struct error *err)
{
	autojson json_object *chain = tree_chain(tree, step);
	autojson json_object *made = json_object_new_object();
	json_object *memory = json_set_array(made, "memory"), *name;

	if (restore_check(step, ceilings, err) < 0)
		return -err->code;
	JSON_FOREACH(one, chain) {
		if (!(name = check_file(tree, one.value, PART_MEMORY, err)))
			return -err->code;
		json_object_array_add(memory, name);
	}
	if (!(name = check_file(tree, step, PART_STATE, err)))
		return -err->code;
	json_set(made, "state", name);
	json_set(made, "patch", *base ? plan_patch(tree, chain, base) : NULL);
	/* An engine's container with a live root has no disk. */
	if (!json_get(made, "patch") &&
	    json_get_int(json_get(json_get(step, "files"), PART_DISK), "size", 1) > 0)
		json_set_string(made, "scratch", FILE_NEW_SCRATCH);
	json_set_int(made, "guest_memory",
		     json_get_int(json_get(step, "machine"), "guest_memory", 0));
	json_set_int(made, "vcpus", json_get_int(json_get(step, "machine"), "vcpus", 0));
	if (json_get(made, "scratch") && build_disk(tree, chain, ceilings->disk, err) < 0) {
		restore_abandon(tree->folder);
		return -err->code;
	}
	*restore = take(made);
	return 0;
}

int restore_for_launch(const char *id, const char *folder, const struct ceilings *ceilings,
		       json_object *facts, json_object **restore, struct error *err)
{
	json_object *from = json_get(facts, "from"), *digests = json_get(facts, "digests");
	autotree struct tree tree = { 0 };

	if (tree_open(id, folder, &tree, err) < 0)
		return -err->code;

	json_object *step = tree_find(&tree, "id", step_get(from, "id"));
	if (!step && tree_find_tag(&tree, step_get(from, "tag"), &step, err) < 0)
		return -err->code;
	json_copy(from, step, "id");
	json_copy(from, step, "kind");
	json_copy(from, step, "digest");
	if (step_is_portable(step))
		return 0;
	if (restore_prepare(&tree, step, ceilings, "", restore, err) < 0)
		return -err->code;
	json_copy(facts, *restore, "guest_memory");
	json_copy(facts, *restore, "vcpus");
	json_copy(digests, json_get(step, "digests"), "kernel");
	json_copy(digests, json_get(step, "digests"), "init");
	return 0;
}

void restore_abandon(const char *folder)
{
	autofree char *path = xasprintf("%s/" FILE_NEW_SCRATCH, folder);

	unlink(path);
}
