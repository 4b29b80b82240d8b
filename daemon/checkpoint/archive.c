#include "daemon/checkpoint/archive.h"

#include <stdio.h>
#include <sys/stat.h>

#include "daemon/checkpoint/files.h"
#include "daemon/checkpoint/offspring.h"
#include "daemon/checkpoint/restore.h"
#include "daemon/checkpoint/retain.h"
#include "daemon/node.h"
#include "daemon/sandbox/launch.h"
#include "daemon/sandbox/workspace.h"
#include "images/shelf.h"
#include "images/snapshot.h"
#include "policy/grant.h"

#define ARCHIVE_VERSION 1
#define MANIFEST_LIMIT (32 * MIB)
#define STEP MIB

/* What an archive says of its step. */
static const char *const kept[] = { "tag",     "id",      "kind",        "created",
				    "machine", "digests", "placeholders" };

static const char *given(const struct task *task, const char *key)
{
	return json_get_string(task->request->body, key, "");
}

static int check_path(const struct task *task, const char *key, struct error *err)
{
	return *given(task, key) == '/'
		       ? 0
		       : error_set(err, EINVAL, "\"%s\" must be an absolute path", key);
}

/* Export */

struct contents {
	json_object *manifest;
	struct buf fds; /* in the order of its "files" */
};

static void free_contents(struct contents *contents)
{
	json_object_put(contents->manifest);
	file_close_all(&contents->fds);
}

/* Takes over the descriptor, or passes an error on. */
static int list_file(struct contents *contents, const char *key, const char *name, int fd)
{
	struct stat status = { 0 };

	if (fd < 0)
		return fd;
	buf_add(&contents->fds, &fd, sizeof fd);
	fstat(fd, &status);

	json_object *file = json_object_new_object();
	json_set_string(file, key, name);
	json_set_int(file, "size", status.st_size);
	json_object_array_add(json_get(contents->manifest, "files"), file);
	return 0;
}

static int list_parts(struct task *task, struct contents *contents, struct error *err)
{
	autojson json_object *chain = tree_chain(&task->tree, task->step);
	const bool chained = streq(step_get(task->step, "kind"), KIND_MEMORY);

	json_object_object_foreach(json_get(task->step, "files"), part, file)
	{
		const bool merged = chained && !streq(part, PART_STATE);

		(void)file;
		if (list_file(contents, "part", part,
			      merged ? files_merge(&task->tree, chain, part, err)
				     : files_open(&task->tree, task->step, part, err)) < 0)
			return -err->code;
	}
	return 0;
}

static int gather(struct task *task, struct contents *contents, struct error *err)
{
	autostrv char **workspace = offspring_list_workspace(task->folder);
	struct launch_policy *policy = &task->plan.policy;

	while (policy->grant_count > 0)
		grant_free(&policy->grants[--policy->grant_count]);
	contents->manifest = json_object_new_object();
	json_set_int(contents->manifest, "version", ARCHIVE_VERSION);
	json_set(contents->manifest, "plan", plan_to_json(&task->plan));
	json_set(contents->manifest, "facts", json_object_get(task->facts));
	json_set_array(contents->manifest, "files");

	json_object *step = json_set_object(contents->manifest, "step");
	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		json_copy(step, task->step, kept[i]);

	STRV_FOREACH(path, workspace) {
		autofree char *whole = xasprintf("%s/%s", task->folder, *path);

		if (!strstr(*path, "/stamps/") &&
		    list_file(contents, "path", *path, open(whole, O_RDONLY | O_CLOEXEC)) < 0)
			return error_sys(err, "cannot open %s", whole);
	}
	return list_parts(task, contents, err);
}

static int write_contents(const struct contents *contents, struct cipher *cipher, struct error *err)
{
	const char *text = json_text(contents->manifest);
	const uint64_t length = strlen(text);
	const int *fds = (const void *)contents->fds.data;
	autofree char *bytes = xreallocarray(NULL, STEP, 1);

	if (cipher_write(cipher, &length, sizeof length, err) < 0 ||
	    cipher_write(cipher, text, length, err) < 0)
		return -err->code;
	JSON_FOREACH(file, json_get(contents->manifest, "files")) {
		const uint64_t size = json_get_int(file.value, "size", 0);

		for (uint64_t done = 0; done < size; done += STEP) {
			const size_t count = MIN(size - done, STEP);

			if (pread(fds[file.next - 1], bytes, count, (off_t)done) != (ssize_t)count)
				return error_sys(err, "cannot read the checkpoint");
			if (cipher_write(cipher, bytes, count, err) < 0)
				return -err->code;
		}
	}
	return cipher_finish_writing(cipher, err);
}

static int check_export(struct task *task, struct error *err)
{
	struct stat status;

	if (check_path(task, "destination", err) < 0 ||
	    tree_find_tag(&task->tree, given(task, "tag"), &task->step, err) < 0)
		return -err->code;
	if (strlen(given(task, "passphrase")) < CIPHER_LEAST_PASSPHRASE)
		return error_set(err, EINVAL, "a passphrase must have at least %d characters",
				 CIPHER_LEAST_PASSPHRASE);
	if (lstat(given(task, "destination"), &status) == 0) {
		error_set(err, EEXIST, "%s exists already", given(task, "destination"));
		return error_hint(err, "remove it, or choose another name");
	}
	json_set_string(task_record(task, "checkpoint.export"), "destination",
			given(task, "destination"));
	return 0;
}

/* The file gets its name once it is whole. Where a file must have a name, it is removed if not. */
static int export(struct task *task, struct error *err)
{
	const char *destination = given(task, "destination");
	autofree char *folder = xstrndup(destination, strrchr(destination, '/') - destination + 1);
	CLEANUP(free_contents) struct contents contents = { 0 };

	if (gather(task, &contents, err) < 0)
		return -err->code;

	autoclose int fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	const bool named = fd < 0;
	if (named && (fd = open(destination, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
		return error_sys(err, "cannot create %s", destination);

	autofree char *draft = xasprintf("/proc/self/fd/%d", fd);
	CLEANUP(cipher_free) struct cipher cipher = { fd };
	int result = cipher_start_writing(&cipher, given(task, "passphrase"), err)
			     ?: write_contents(&contents, &cipher, err);
	if (result == 0 &&
	    (fsync(fd) < 0 ||
	     (!named && linkat(AT_FDCWD, draft, AT_FDCWD, destination, AT_SYMLINK_FOLLOW) < 0) ||
	     file_sync_parent(AT_FDCWD, destination) < 0))
		result = error_sys(err, "cannot create %s", destination);
	if (result < 0 && named)
		unlink(destination);
	task->result = json_object_new_object();
	json_set_int(task->result, "size", lseek(fd, 0, SEEK_CUR));
	return result;
}

void archive_export(struct request *request, struct sandbox *sandbox)
{
	static const struct task_steps steps = { "export a checkpoint of", check_export, export };

	task_start(request, sandbox, &steps, NULL);
}

/* Import */

static int read_manifest(struct cipher *cipher, json_object **manifest, struct error *err)
{
	static const struct json_key keys[] = {
		{ "version", JSON_INT, true },   { "step", JSON_OBJECT, true },
		{ "plan", JSON_OBJECT, true },   { "facts", JSON_OBJECT, true },
		{ "files", JSON_OBJECTS, true }, { NULL },
	};
	autobuf struct buf text = { 0 };
	uint64_t length;

	if (cipher_read(cipher, &length, sizeof length, err) < 0)
		return -err->code;
	if (length > MANIFEST_LIMIT)
		return error_set(err, EBADMSG, "its manifest is too large");
	if (cipher_read(cipher, buf_reserve(&text, length), length, err) < 0)
		return -err->code;
	buf_commit(&text, length);
	if (json_parse(text.data, text.length, manifest, err) < 0)
		return error_wrap(err, "its manifest");
	if (json_get_int(*manifest, "version", 0) != ARCHIVE_VERSION)
		return error_set(err, EPROTONOSUPPORT, "the checkpoint is from a later release");
	return json_check_keys(*manifest, keys, JSON_IGNORE_UNKNOWN, err);
}

static int create_file(struct task *task, json_object *file, struct error *err)
{
	autofree char *path = xasprintf("%s/%s", task->folder, step_get(file, "path"));

	if (json_get(file, "part"))
		return files_draft(&task->tree, err);
	if (offspring_make_room(task->folder, step_get(file, "path"), err) < 0)
		return -err->code;

	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd < 0 || file_sync_parent(AT_FDCWD, path) < 0
		       ? (close_fd(&fd), error_sys(err, "cannot create %s", path))
		       : fd;
}

static int read_file(struct task *task, struct cipher *cipher, json_object *file, json_object *step,
		     struct error *err)
{
	const uint64_t size = json_get_int(file, "size", 0);
	autofree char *bytes = xreallocarray(NULL, STEP, 1);
	autoclose int fd = create_file(task, file, err);

	if (fd < 0)
		return fd;
	for (uint64_t done = 0; done < size; done += STEP) {
		if (cipher_read(cipher, bytes, MIN(size - done, STEP), err) < 0)
			return -err->code;
		if (file_write_all(fd, bytes, MIN(size - done, STEP)) < 0)
			return error_sys(err, "cannot write in %s", task->folder);
	}
	if (json_get(file, "part"))
		return files_add(&task->tree, step, step_get(file, "part"), fd, err);
	return fsync(fd) < 0 ? error_sys(err, "cannot write in %s", task->folder) : 0;
}

static int read_step(struct task *task, struct cipher *cipher, json_object *manifest,
		     struct error *err)
{
	autojson json_object *step = json_object_new_object();
	autojson json_object *dropped = json_object_new_array();
	struct node_checkpoints limits;

	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		json_copy(step, json_get(manifest, "step"), kept[i]);
	json_set_object(step, "files");
	if (tree_check_tag(step_get(step, "tag"), err) < 0 ||
	    node_load_checkpoints(&limits, err) < 0 ||
	    retain_check_room(&task->tree, &limits, false, err) < 0 ||
	    restore_check(step, &task->plan.policy.ceilings, err) < 0)
		return -err->code;
	JSON_FOREACH(file, json_get(manifest, "files"))
		if (read_file(task, cipher, file.value, step, err) < 0)
			return -err->code;
	tree_add(&task->tree, step);
	task->step = step;
	return cipher_finish_reading(cipher, err)
		       ?: retain_within(&task->tree, &limits, step_get(step, "id"), dropped, err);
}

static int check_workspace(const struct task *task, struct error *err)
{
	autofree char *folder = xasprintf("%s/" WORKSPACE_SNAPSHOT, task->folder);
	CLEANUP(snapshot_close) struct snapshot *snapshot = NULL;
	autoshelf struct shelf shelf = { -1 };

	if (!task->plan.policy.workspace)
		return 0;
	/* With no folder for its stamps, it would be hashed at every use. */
	if (shelf_create(folder, &shelf, err) < 0)
		return -err->code;
	if (snapshot_open(folder, &snapshot, err) == -ENOENT)
		return error_set(err, EBADMSG, "its workspace is missing");
	return snapshot ? 0 : -err->code;
}

int archive_read(struct task *task, struct cipher *cipher, struct error *err)
{
	autojson json_object *manifest = NULL;

	if (read_manifest(cipher, &manifest, err) < 0)
		return -err->code;

	autoclose int folder = file_make_folder(AT_FDCWD, task->folder, 0700, err);
	if (folder < 0 ||
	    offspring_settle(task->context, task->request->body, json_get(manifest, "plan"),
			     json_get(manifest, "facts"), err) < 0 ||
	    sandbox_load(task->folder, &task->plan, &task->facts, err) < 0 ||
	    read_step(task, cipher, manifest, err) < 0 || check_workspace(task, err) < 0)
		return -err->code;
	return tree_save(&task->tree, err);
}

static int unpack(struct task *task, struct error *err)
{
	if (check_path(task, "source", err) < 0)
		return -err->code;

	autoclose int fd = open(given(task, "source"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	CLEANUP(cipher_free) struct cipher cipher = { fd };
	if (fd < 0)
		return error_sys(err, "cannot open %s", given(task, "source"));
	return cipher_start_reading(&cipher, given(task, "passphrase"), err)
		       ?: archive_read(task, &cipher, err);
}

static void undo_import(struct task *task)
{
	struct error err;

	sandbox_remove_files(task->id, &err);
}

static void launch_import(struct task *task, struct sandbox *child, const struct error *err)
{
	if (err) {
		request_fail(task->request, err);
		sandbox_free(child);
		return;
	}

	json_object *from = json_object_new_object();
	json_set_string(from, "file", given(task, "source"));
	json_set_string(from, "tag", step_get(task->step, "tag"));
	launch_restored(task->request, child, from, NULL);
}

void archive_import(struct request *request)
{
	static const struct task_steps steps = { "import",      unpack,      NULL,
						 launch_import, undo_import, .is_new = true };
	struct sandbox *child = offspring_reserve(request);

	if (child)
		task_start(request, child, &steps, child);
}
