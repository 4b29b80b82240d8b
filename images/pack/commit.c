#include "images/pack/commit.h"

#include <stdio.h>
#include <sys/sendfile.h>

#include "common/units.h"
#include "images/stamp.h"

#define INCOMING "blobs/incoming"

static int copy_in(const struct shelf *shelf, const struct blob *blob)
{
	autoclose int fd =
		openat(shelf->dir, INCOMING, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return -1;
	for (off_t done = 0; (uint64_t)done < blob->size;) {
		ssize_t count = sendfile(fd, blob->fd, &done, blob->size - done);

		if (count == 0)
			errno = EIO;
		if (count <= 0)
			return -1;
	}
	return stamp_seal(fd);
}

/* The rename also replaces a damaged file in one step. */
static int link_in(const struct shelf *shelf, const struct blob *blob, struct error *err)
{
	struct shelf_path path = shelf_blob_path(&blob->digest, blob->kind);
	autofree char *source = xasprintf("/proc/self/fd/%d", blob->fd);

	unlinkat(shelf->dir, INCOMING, 0);
	if ((linkat(AT_FDCWD, source, shelf->dir, INCOMING, AT_SYMLINK_FOLLOW) < 0 &&
	     copy_in(shelf, blob) < 0) ||
	    renameat(shelf->dir, INCOMING, shelf->dir, path.text) < 0)
		return error_sys(err, "cannot write %s/%s", shelf->path, path.text);
	return shelf_open_blob(shelf, &blob->digest, blob->kind, err);
}

static int put_blob(const struct shelf *shelf, const struct blob *blob, unsigned flags,
		    struct error *err)
{
	autoclose int fd = shelf_open_verified(shelf, &blob->digest, blob->kind, err);
	bool present = fd >= 0;

	if (!present)
		fd = link_in(shelf, blob, err);
	if (fd < 0)
		return fd;
	/* The VMM reads a kernel by its path, under a uid of its own. */
	if (streq(blob->kind, BLOB_KERNEL) && !present && fchmod(fd, 0644) < 0)
		return error_sys(err, "cannot write to %s", shelf->path);
	if (!(flags & STAMP_VOLATILE) && fsync(fd) < 0)
		return error_sys(err, "cannot write to %s", shelf->path);
	if (!present || !(flags & STAMP_VOLATILE))
		stamp_write(shelf->dir, shelf_stamp_path(&blob->digest, blob->kind).text, fd,
			    &blob->digest, flags);
	return 0;
}

static json_object *make_record(const struct blobs *image, const struct image_name *name)
{
	json_object *record = json_object_new_object(), *files = json_object_new_array();
	uint64_t size = 0, layers = 0;

	json_set_int(record, "version", SHELF_VERSION);
	json_set_string(record, "name", name->text);
	for (const struct blob *blob = image->at; blob < image->at + image->count; blob++) {
		struct shelf_path path = shelf_blob_path(&blob->digest, blob->kind);

		json_object_array_add(files, json_object_new_string(basename(path.text)));
		layers += streq(blob->kind, BLOB_LAYER);
		if (streq(blob->kind, BLOB_MANIFEST))
			json_set_string(record, "digest", blob->digest.text);
		else if (!streq(blob->kind, BLOB_CATALOG))
			size += blob->size;
	}
	json_set_int(record, "size", size);
	json_set_int(record, "layers", layers);
	json_set_string(record, "imported", units_now().text);
	json_set(record, "files", files);
	return record;
}

static int put_image(const struct shelf *shelf, const struct blobs *image,
		     const struct image_name *name, json_object *record, unsigned flags,
		     struct error *err)
{
	bool durable = !(flags & STAMP_VOLATILE);

	for (size_t i = 0; i < image->count; i++)
		if (put_blob(shelf, &image->at[i], flags, err) < 0)
			return -err->code;
	if (durable && (shelf_sync(shelf, "blobs", err) < 0 || shelf_sync(shelf, ".", err) < 0))
		return -err->code;
	if (json_save(shelf->dir, shelf_record_path(name).text, record,
		      durable ? FILE_DURABLE : FILE_VOLATILE, err) < 0)
		return error_wrap(err, "%s", shelf->path);
	return 0;
}

/* What the name held before is about to be freed, and what other images share costs nothing. */
static int check_quota(const struct shelf *shelf, const struct blobs *image,
		       const struct image_name *name, struct error *err)
{
	autojson json_object *used = NULL;

	if (!shelf->quota)
		return 0;
	if (shelf_used(shelf, name->text, &used, err) < 0)
		return -err->code;

	uint64_t others = shelf_size(shelf, used), added = 0;
	for (const struct blob *blob = image->at; blob < image->at + image->count; blob++)
		if (!json_get(used, basename(shelf_blob_path(&blob->digest, blob->kind).text)))
			added += blob->size;
	return added && others + added > shelf->quota
		       ? shelf_refuse_quota(shelf, others + added, err)
		       : 0;
}

int commit_image(const struct shelf *shelf, const struct blobs *image,
		 const struct image_name *name, unsigned flags, json_object *origin,
		 json_object **record, struct error *err)
{
	autojson json_object *made = make_record(image, name);
	struct error ignored;

	json_set(made, "origin", json_object_get(origin));
	/* The slow part comes before the lock, which holds up launches. */
	for (size_t i = 0; i < image->count && !(flags & STAMP_VOLATILE); i++) {
		const struct blob *blob = &image->at[i];
		struct shelf_path path = shelf_blob_path(&blob->digest, blob->kind);
		struct stat status;

		if (fstatat(shelf->dir, path.text, &status, 0) < 0 && fsync(blob->fd) < 0)
			return error_sys(err, "cannot write to %s", shelf->path);
	}
	if (shelf_lock(shelf, LOCK_EX, err) < 0)
		return -err->code;

	int result = check_quota(shelf, image, name, err)
			     ?: put_image(shelf, image, name, made, flags, err);
	/* Frees what the name held before, or what a failure left. Recovery tries again. */
	shelf_collect(shelf, &ignored);
	if (result == 0 && record)
		*record = take(made);
	return result;
}
