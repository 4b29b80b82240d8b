#include "daemon/checkpoint/files.h"

#include <stdio.h>

#include "common/snapshot.h"
#include "images/stamp.h"

#define STAMP_SUFFIX ".stamp"

static struct digest digest_of_part(json_object *step, const char *part)
{
	struct digest digest = { "sha256:" };

	digest_parse(step_get(json_get(json_get(step, "files"), part), "digest"), &digest);
	return digest;
}

char *files_path(json_object *step, const char *part)
{
	const struct digest digest = digest_of_part(step, part);

	return xasprintf(TREE_FOLDER "/%s", digest_hex(&digest));
}

int files_make_folder(struct tree *tree, struct error *err)
{
	autofree char *path = xasprintf("%s/" TREE_FOLDER, tree->folder);

	if (tree->dir >= 0)
		return 0;
	/* Not its parents too: a sandbox that has just been removed must stay so. */
	if ((mkdir(path, 0700) < 0 && errno != EEXIST) || file_sync_parent(AT_FDCWD, path) < 0 ||
	    (tree->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		return error_sys(err, "cannot create %s", path);
	return 0;
}

void files_sweep(const struct tree *tree, const char *index)
{
	autojson json_object *wanted = json_object_new_object();
	autodir DIR *listing = file_list(tree->dir, ".");

	JSON_FOREACH(step, tree->steps) {
		json_object_object_foreach(json_get(step.value, "files"), part, file)
		{
			const struct digest digest = digest_of_part(step.value, part);

			(void)file;
			json_set_bool(wanted, digest_hex(&digest), true);
		}
	}
	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		autofree char *stem = xstrndup(entry->d_name, strcspn(entry->d_name, "."));

		if (!streq(entry->d_name, index) && !json_get(wanted, stem))
			unlinkat(tree->dir, entry->d_name, 0);
	}
}

/* Adding */

int files_draft(struct tree *tree, struct error *err)
{
	if (files_make_folder(tree, err) < 0)
		return -err->code;

	int fd = openat(tree->dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	return fd < 0 ? error_sys(err, "cannot create a file in %s", tree->folder) : fd;
}

/* Through a name of its own, so that it replaces a damaged file with the same digest. */
static int give_name(struct tree *tree, int fd, const struct digest *digest, struct error *err)
{
	autofree char *source = xasprintf("/proc/self/fd/%d", fd);
	autofree char *stamp = xasprintf("%s" STAMP_SUFFIX, digest_hex(digest));

	tree->unsaved = true;
	if (linkat(AT_FDCWD, source, tree->dir, digest_hex(digest), AT_SYMLINK_FOLLOW) < 0) {
		unlinkat(tree->dir, "new", 0);
		if (linkat(AT_FDCWD, source, tree->dir, "new", AT_SYMLINK_FOLLOW) < 0 ||
		    renameat(tree->dir, "new", tree->dir, digest_hex(digest)) < 0)
			return error_sys(err, "cannot keep a file in %s", tree->folder);
	}
	stamp_write(tree->dir, stamp, fd, digest, STAMP_SHARED);
	return 0;
}

static int keep(struct tree *tree, json_object *step, const char *part, int fd,
		const struct digest *digest, struct error *err)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || fdatasync(fd) < 0)
		return error_sys(err, "cannot write the checkpoint");

	json_object *files = json_get(step, "files") ?: json_set_object(step, "files");
	json_object *file = json_set_object(files, part);
	json_set_string(file, "digest", digest->text);
	json_set_int(file, "size", status.st_size);
	return give_name(tree, fd, digest, err);
}

int files_add(struct tree *tree, json_object *step, const char *part, int draft, struct error *err)
{
	struct digest digest;

	/* The disk writes while we hash. */
	sync_file_range(draft, 0, 0, SYNC_FILE_RANGE_WRITE);
	if (digest_file(draft, &digest) < 0 || stamp_seal(draft) < 0)
		return error_sys(err, "cannot read the checkpoint");
	return keep(tree, step, part, draft, &digest, err);
}

int files_adopt(struct tree *tree, json_object *step, const char *part, const char *path,
		const struct digest *digest, struct error *err)
{
	autoclose int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return error_sys(err, "cannot open %s", path);
	return files_make_folder(tree, err) ?: keep(tree, step, part, fd, digest, err);
}

int files_share(const struct tree *from, json_object *step, struct tree *to, struct error *err)
{
	if (files_make_folder(to, err) < 0)
		return -err->code;
	json_object_object_foreach(json_get(step, "files"), part, file)
	{
		const struct digest digest = digest_of_part(step, part);
		autoclose int fd = files_open(from, step, part, err);

		(void)file;
		if (fd < 0 || give_name(to, fd, &digest, err) < 0)
			return -err->code;

		/* Or the link's removal would leave a ctime that the count of links cannot excuse.
		 */
		autofree char *stamp = xasprintf("%s" STAMP_SUFFIX, digest_hex(&digest));
		stamp_write(from->dir, stamp, fd, &digest, STAMP_SHARED);
	}
	return 0;
}

/* Reading */

int files_open(const struct tree *tree, json_object *step, const char *part, struct error *err)
{
	const struct digest digest = digest_of_part(step, part);
	autofree char *stamp = xasprintf("%s" STAMP_SUFFIX, digest_hex(&digest));
	autofree char *label =
		xasprintf("the %s of %s", part, json_get_string(step, "tag", "a step before it"));
	autoclose int fd = openat(tree->dir, digest_hex(&digest),
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return error_set(err, EBADMSG, "%s is missing", label);
	if (fd < 0)
		return error_sys(err, "cannot open %s", label);
	return stamp_verify(tree->dir, stamp, fd, &digest, label, err) ?: take_fd(&fd);
}

int files_open_chain(const struct tree *tree, json_object *chain, const char *part, struct buf *fds,
		     struct error *err)
{
	struct snapshot_trailer trailer;

	JSON_FOREACH(step, chain) {
		if (!json_get(json_get(step.value, "files"), part))
			continue;

		autoclose int fd = files_open(tree, step.value, part, err);
		if (fd < 0 || snapshot_read_trailer(fd, &trailer, err) < 0)
			return -err->code;
		if (snapshot_is_root(&trailer))
			file_close_all(fds);
		buf_add(fds, &(int){ take_fd(&fd) }, sizeof fd);
	}
	return 0;
}

int files_merge(struct tree *tree, json_object *chain, const char *part, struct error *err)
{
	CLEANUP(file_close_all) struct buf fds = { 0 };
	autoclose int draft = files_draft(tree, err);

	if (draft < 0 || files_open_chain(tree, chain, part, &fds, err) < 0 ||
	    snapshot_merge((const void *)fds.data, fds.length / sizeof draft, false, draft, err) <
		    0)
		return -err->code;
	return take_fd(&draft);
}
