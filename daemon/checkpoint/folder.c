#include "daemon/checkpoint/folder.h"

#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "common/snapshot.h"
#include "daemon/checkpoint/files.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/checkpoint/retain.h"
#include "daemon/checkpoint/take.h"
#include "daemon/node.h"

#define INVENTORY "inventory.img"
#define FORMAT "sandboxd-checkpoint"
#define FOLDER_VERSION 1
#define PART_PREFIX "sandboxd-"
#define DRAFT PART_PREFIX "draft"

static const char *const parts[] = { PART_MEMORY, PART_DISK, PART_STATE };
static const char *const kept[] = { "id", "kind", "created", "machine", "digests" };

/* The engine may have mounted it in a namespace of its own. */
static int open_folder(const char *path, json_object *peer, struct error *err)
{
	int pid = (int)json_get_int(peer, "pid", 0);
	autofree char *seen = pid ? xasprintf("/proc/%d/root%s", pid, path) : xstrdup(path);

	if (*path != '/')
		return error_set(err, EINVAL, "the checkpoint's folder must be an absolute path");

	int fd = open(seen, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? error_sys(err, "cannot open %s", path) : fd;
}

/* What a guest settles at its launch. The words are for an error. */
static json_object *describe_container(const struct plan *plan, json_object *facts)
{
	json_object *object = json_object_new_object();

	json_set_string(object, "terminal", plan->process.terminal ? "a terminal" : "no terminal");
	json_set_string(object, "root",
			json_get_string(json_get(facts, "digests"), "image", "a live root"));
	json_set_string(object, "network",
			plan->engine.terms.no_network ? "no network" : "a network");
	return object;
}

static struct digest digest_of_json(json_object *value)
{
	const char *text = json_text(value);

	return digest_of(text, strlen(text));
}

static char *name_of_part(json_object *step, const char *part)
{
	struct digest digest = { "sha256:" };

	digest_parse(step_get(json_get(json_get(step, "files"), part), "digest"), &digest);
	return xasprintf(PART_PREFIX "%s", digest_hex(&digest));
}

static int copy_bytes(int from, int to, uint64_t size)
{
	for (off_t at = 0; (uint64_t)at < size;) {
		ssize_t count = sendfile(to, from, &at, MIN(size - at, GIB));

		if (count <= 0)
			return (int)count;
	}
	return 0;
}

/* Saving */

static int write_part(const struct task *task, const char *part, int out, struct error *err)
{
	const uint64_t size =
		json_get_int(json_get(json_get(task->step, "files"), part), "size", 0);
	autojson json_object *chain = tree_chain(&task->tree, task->step);
	CLEANUP(file_close_all) struct buf fds = { 0 };

	if (size > 0 && !streq(part, PART_STATE))
		return files_open_chain(&task->tree, chain, part, &fds, err)
			       ?: snapshot_merge((const void *)fds.data, fds.length / sizeof out,
						 false, out, err);

	autoclose int fd = files_open(&task->tree, task->step, part, err);
	if (fd < 0)
		return fd;
	return copy_bytes(fd, out, size) < 0 ? error_sys(err, "cannot write the checkpoint") : 0;
}

static int save_part(const struct task *task, int folder, const char *part, json_object *step,
		     struct error *err)
{
	struct digest digest;
	struct stat status;

	unlinkat(folder, DRAFT, 0);
	autoclose int fd = openat(folder, DRAFT, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_sys(err, "cannot write the checkpoint");
	if (write_part(task, part, fd, err) < 0)
		return -err->code;
	if (digest_file(fd, &digest) < 0 || fstat(fd, &status) < 0 || fdatasync(fd) < 0)
		return error_sys(err, "cannot write the checkpoint");

	json_object *file = json_set_object(json_get(step, "files"), part);
	json_set_string(file, "digest", digest.text);
	json_set_int(file, "size", status.st_size);

	autofree char *name = name_of_part(step, part);
	return renameat(folder, DRAFT, folder, name) < 0 ? error_sys(err, "cannot create %s", name)
							 : 0;
}

/* Removes the parts that the inventory does not name: an earlier checkpoint's, or a failed one's.
 */
static void sweep(int folder)
{
	autodir DIR *listing = file_list(folder, ".");
	autobuf struct buf inventory = { 0 };
	struct digest digest;
	struct error err;

	if (file_read(folder, INVENTORY, MIB, &inventory, &err) < 0 && err.code != ENOENT)
		return;
	unlinkat(folder, DRAFT, 0);
	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		autofree char *text =
			xasprintf("sha256:%s", after_prefix(entry->d_name, PART_PREFIX) ?: "");

		if (digest_parse(text, &digest) && !strstr(buf_text(&inventory), text))
			unlinkat(folder, entry->d_name, 0);
	}
}

/* The inventory comes last, so a checkpoint that was there stays whole until this one is. */
static int write_folder(const struct task *task, int folder, struct error *err)
{
	autojson json_object *inventory = json_object_new_object();

	json_set_string(inventory, "format", FORMAT);
	json_set_int(inventory, "version", FOLDER_VERSION);

	json_object *checkpoint = json_set_object(inventory, "checkpoint");
	json_object *step = json_set_object(checkpoint, "step");
	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		json_copy(step, task->step, kept[i]);
	json_set_object(step, "files");
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		if (save_part(task, folder, parts[i], step, err) < 0)
			return -err->code;
	json_set(checkpoint, "container", describe_container(&task->plan, task->facts));
	json_set_string(inventory, "digest", digest_of_json(checkpoint).text);
	return json_save(folder, INVENTORY, inventory, FILE_DURABLE, err);
}

static int take_one(struct task *task, struct error *err)
{
	if (take_checkpoint(task, "", 0, err) < 0)
		return -err->code;
	json_set_string(task_record(task, "checkpoint.export"), "destination",
			step_get(task->request->body, "folder"));
	return 0;
}

static int save(struct task *task, struct error *err)
{
	autojson json_object *peer = request_peer(task->request);
	autoclose int folder = open_folder(step_get(task->request->body, "folder"), peer, err);

	if (folder < 0 || tree_save(&task->tree, err) < 0)
		return -err->code;

	int result = write_folder(task, folder, err);
	sweep(folder);
	return result;
}

void folder_save(struct request *request, struct sandbox *sandbox)
{
	static const struct task_steps steps = { "checkpoint", take_one, save };

	task_start(request, sandbox, &steps, NULL);
}

/* Loading */

static int read_inventory(int folder, json_object **inventory, struct error *err)
{
	autobuf struct buf text = { 0 };
	int result = file_read(folder, INVENTORY, MIB, &text, err);

	if (result == -ENOENT)
		return error_set(err, ENOENT, "it holds no checkpoint");
	if (result < 0)
		return result;
	if (!memmem(buf_text(&text), text.length, FORMAT, strlen(FORMAT))) {
		error_set(err, EBADMSG, "it is not a checkpoint of sandbox-runtime's");
		return error_hint(err, "restore it with the runtime that made it");
	}
	if (json_parse(text.data, text.length, inventory, err) < 0)
		return error_set(err, EBADMSG, "its " INVENTORY " is damaged");
	if (json_get_int(*inventory, "version", 0) != FOLDER_VERSION)
		return error_set(err, ENOTSUP, "it is from a later release of sandboxd");
	if (!streq(digest_of_json(json_get(*inventory, "checkpoint")).text,
		   step_get(*inventory, "digest")))
		return error_set(err, EBADMSG, "its " INVENTORY " is damaged");
	return 0;
}

static int check_container(const struct preparation *preparation, json_object *saved,
			   struct error *err)
{
	autojson json_object *wanted = describe_container(&preparation->plan, preparation->facts);

	json_object_object_foreach(
		wanted, key,
		value) if (!streq(step_get(saved, key),
				  json_object_get_string(
					  value))) return error_set(err, ENOTSUP,
								    "it is of a container with "
								    "%.80s, and this one has %s",
								    step_get(saved, key),
								    json_object_get_string(value));
	return 0;
}

/* What is hashed is our copy, which nobody else can change afterwards. */
static int load_part(struct tree *tree, int folder, json_object *saved, const char *part,
		     json_object *step, struct error *err)
{
	json_object *file = json_get(json_get(saved, "files"), part);
	autofree char *name = name_of_part(saved, part);
	autoclose int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 && errno == ENOENT)
		return error_set(err, EBADMSG, "its %s is missing", part);
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "cannot open its %s", part);

	autoclose int draft = files_draft(tree, err);
	if (draft < 0)
		return draft;
	if (S_ISREG(status.st_mode) && status.st_size == json_get_int(file, "size", 0) &&
	    copy_bytes(fd, draft, status.st_size) < 0)
		return error_sys(err, "cannot copy its %s", part);
	if (files_add(tree, step, part, draft, err) < 0)
		return -err->code;
	if (!json_object_equal(file, json_get(json_get(step, "files"), part)))
		return error_set(err, EBADMSG, "its %s is damaged: it does not have its digest",
				 part);
	return 0;
}

static int check_room(const struct tree *tree, json_object *saved, struct error *err)
{
	struct node_checkpoints limits;

	if (node_load_checkpoints(&limits, err) < 0 ||
	    retain_check_room(tree, &limits, false, err) < 0)
		return -err->code;
	if (step_size(saved) <= limits.bytes)
		return 0;
	error_set(err, EPERM, "it is larger than the node policy allows");
	return error_hint(err, "raise checkpoints.bytes there");
}

static int load(struct preparation *preparation, json_object *from, struct error *err)
{
	autojson json_object *peer = channel_peer(preparation->client), *inventory = NULL;
	autojson json_object *step = json_object_new_object();
	autoclose int folder = open_folder(step_get(from, "folder"), peer, err);
	autotree struct tree tree = { 0 };

	if (folder < 0 || read_inventory(folder, &inventory, err) < 0)
		return -err->code;

	json_object *checkpoint = json_get(inventory, "checkpoint"),
		    *saved = json_get(checkpoint, "step");
	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		json_copy(step, saved, kept[i]);
	if (!streq(step_get(step, "kind"), KIND_MEMORY))
		return error_set(err, ENOTSUP, "it is from a later release of sandboxd");
	if (check_container(preparation, json_get(checkpoint, "container"), err) < 0 ||
	    restore_check(step, &preparation->plan.policy.ceilings, err) < 0) {
		/* What helps a sandbox of sandboxctl's does not help here. */
		return error_hint(
			err, "restore it with the settings that it had, on a host like its own");
	}
	if (tree_open(preparation->id, preparation->folder, &tree, err) < 0 ||
	    check_room(&tree, saved, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		if (load_part(&tree, folder, saved, parts[i], step, err) < 0)
			return -err->code;
	tree_add(&tree, step);
	json_copy(from, step, "id");
	return tree_save(&tree, err);
}

int folder_load(struct preparation *preparation, struct error *err)
{
	json_object *from = json_get(preparation->facts, "from");

	if (json_get(from, "folder") && load(preparation, from, err) < 0)
		return error_wrap(err, "cannot restore from %s", step_get(from, "folder"));
	return 0;
}
