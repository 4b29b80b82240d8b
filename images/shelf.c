#include "images/shelf.h"

#include <stdio.h>

#include "common/strv.h"
#include "images/stamp.h"

static const char *const folders[] = { "names", "blobs", "stamps" };

int shelf_open(const char *path, struct shelf *out, struct error *err)
{
	*out = (struct shelf){ open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), path };
	return out->dir < 0 ? error_sys(err, "cannot open the image store %s", path) : 0;
}

int shelf_furnish(const struct shelf *shelf, struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (mkdirat(shelf->dir, folders[i], 0700) < 0 && errno != EEXIST)
			return error_sys(err, "cannot create %s/%s", shelf->path, folders[i]);
	return 0;
}

int shelf_create(const char *path, struct shelf *out, struct error *err)
{
	*out = (struct shelf){ file_make_folder(AT_FDCWD, path, 0700, err), path };
	return out->dir < 0 ? out->dir : shelf_furnish(out, err);
}

void shelf_close(struct shelf *shelf)
{
	/* A child that another thread has just forked may share the descriptor. */
	if (shelf->dir >= 0)
		flock(shelf->dir, LOCK_UN);
	close_fd(&shelf->dir);
}

int shelf_lock(const struct shelf *shelf, int operation, struct error *err)
{
	if (TEMP_FAILURE_RETRY(flock(shelf->dir, operation)) < 0)
		return error_sys(err, "cannot lock %s", shelf->path);
	return 0;
}

static struct shelf_path path_in(const char *folder, const char *stem, const char *kind)
{
	struct shelf_path path;

	snprintf(path.text, sizeof path.text, "%s/%s.%s", folder, stem, kind);
	return path;
}

struct shelf_path shelf_blob_path(const struct digest *digest, const char *kind)
{
	return path_in("blobs", digest_hex(digest), kind);
}

struct shelf_path shelf_stamp_path(const struct digest *digest, const char *kind)
{
	return path_in("stamps", digest_hex(digest), kind);
}

static void replace(char *text, char from, char to)
{
	while ((text = strchr(text, from)))
		*text = to;
}

struct shelf_path shelf_record_path(const struct image_name *name)
{
	struct image_name flat = *name;

	replace(flat.text, '/', '+');
	return path_in("names", flat.text, "json");
}

int shelf_open_blob(const struct shelf *shelf, const struct digest *digest, const char *kind,
		    struct error *err)
{
	struct shelf_path path = shelf_blob_path(digest, kind);
	int fd = openat(shelf->dir, path.text, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return error_set(err, EBADMSG, "%s/%s is missing", shelf->path, path.text);
	return fd < 0 ? error_sys(err, "cannot open %s/%s", shelf->path, path.text) : fd;
}

int shelf_verify_blob(const struct shelf *shelf, int fd, const struct digest *digest,
		      const char *kind, struct error *err)
{
	autofree char *label = xasprintf("%s/%s", shelf->path, shelf_blob_path(digest, kind).text);

	return stamp_verify(shelf->dir, shelf_stamp_path(digest, kind).text, fd, digest, label,
			    err);
}

int shelf_open_verified(const struct shelf *shelf, const struct digest *digest, const char *kind,
			struct error *err)
{
	autoclose int fd = shelf_open_blob(shelf, digest, kind, err);

	if (fd < 0 || shelf_verify_blob(shelf, fd, digest, kind, err) < 0)
		return -err->code;
	return take_fd(&fd);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

int shelf_names(const struct shelf *shelf, char ***out, struct error *err)
{
	autodir DIR *listing = file_list(shelf->dir, "names");
	autostrv char **names = NULL;

	if (!listing && errno != ENOENT)
		return error_sys(err, "cannot list %s/names", shelf->path);
	while (listing) {
		errno = 0;
		const struct dirent *entry = file_next(listing);

		if (!entry && errno)
			return error_sys(err, "cannot list %s/names", shelf->path);
		if (!entry)
			break;
		if (!streq(strrchr(entry->d_name, '.') ?: "", RECORD_SUFFIX))
			continue;

		autofree char *text =
			xstrndup(entry->d_name, strlen(entry->d_name) - strlen(RECORD_SUFFIX));
		struct image_name name;

		replace(text, '+', '/');
		if (image_name_parse(text, &name, err) == 0 && streq(name.text, text))
			strv_add(&names, text);
	}
	if (names)
		qsort(names, strv_length(names), sizeof(char *), compare_names);
	*out = take(names);
	return 0;
}

static int load(const struct shelf *shelf, const char *path, json_object **out, struct error *err)
{
	if (json_load_versioned(shelf->dir, path, SHELF_DOCUMENT_LIMIT, SHELF_VERSION, out, err) ==
	    0)
		return 0;
	if (err->code == EINVAL || err->code == EFBIG)
		err->code = EBADMSG;
	return error_wrap(err, "%s", shelf->path);
}

int shelf_load_record(const struct shelf *shelf, const char *name, json_object **out,
		      struct error *err)
{
	autojson json_object *record = NULL;
	struct image_name parsed;
	struct digest digest;

	if (image_name_parse(name, &parsed, err) < 0)
		return -err->code;

	struct shelf_path path = shelf_record_path(&parsed);
	if (load(shelf, path.text, &record, err) < 0)
		return -err->code;
	if (!digest_parse(json_get_string(record, "digest", ""), &digest) ||
	    json_length(json_get(record, "files")) == 0)
		return error_set(err, EBADMSG, "%s/%s is damaged", shelf->path, path.text);
	*out = take(record);
	return 0;
}

static bool parse_blob_name(const char *file, struct blob *out)
{
	static const char *const kinds[] = { BLOB_METADATA, BLOB_LAYER, BLOB_MANIFEST, BLOB_KERNEL,
					     BLOB_CATALOG };
	const char *dot = strchrnul(file, '.');
	autofree char *digest = xasprintf("sha256:%.*s", (int)(dot - file), file);

	*out = (struct blob){ -1 };
	for (size_t i = 0; *dot && i < ARRAY_LEN(kinds); i++)
		if (streq(dot + 1, kinds[i]))
			out->kind = kinds[i];
	return out->kind && digest_parse(digest, &out->digest);
}

int shelf_open_unchecked(const struct shelf *shelf, const char *name, struct blobs *out,
			 struct error *err)
{
	autojson json_object *record = NULL;

	out->count = 0;
	if (shelf_load_record(shelf, name, &record, err) < 0)
		return -err->code;

	autostrv char **files = json_get_strv(record, "files");
	STRV_FOREACH(file, files) {
		struct blob *blob = &out->at[out->count];
		struct stat status;

		if (out->count == ARRAY_LEN(out->at) || !parse_blob_name(*file, blob))
			return error_set(err, EBADMSG, "%s: the record of %s is damaged",
					 shelf->path, name);
		blob->fd = shelf_open_blob(shelf, &blob->digest, blob->kind, err);
		if (blob->fd < 0)
			return blob->fd;
		out->count++;
		if (fstat(blob->fd, &status) < 0)
			return error_sys(err, "cannot read %s/blobs/%s", shelf->path, *file);
		blob->size = status.st_size;
	}
	return 0;
}

int shelf_open_name(const struct shelf *shelf, const char *name, struct blobs *out,
		    struct error *err)
{
	if (shelf_open_unchecked(shelf, name, out, err) < 0)
		return -err->code;
	for (const struct blob *blob = out->at; blob < out->at + out->count; blob++)
		if (shelf_verify_blob(shelf, blob->fd, &blob->digest, blob->kind, err) < 0)
			return -err->code;
	return 0;
}

void blobs_close(struct blobs *blobs)
{
	while (blobs->count > 0)
		close_fd(&blobs->at[--blobs->count].fd);
}

int shelf_load_manifest(const struct shelf *shelf, const struct digest *digest, json_object **out,
			struct error *err)
{
	autoclose int fd = shelf_open_verified(shelf, digest, BLOB_MANIFEST, err);

	return fd < 0 ? fd : load(shelf, shelf_blob_path(digest, BLOB_MANIFEST).text, out, err);
}

int shelf_inspect(const struct shelf *shelf, json_object *record, json_object *out,
		  struct error *err)
{
	static const char *const keys[] = {
		"name", "digest", "size", "layers", "imported", "origin"
	};
	autojson json_object *manifest = NULL;
	struct digest digest;

	digest_parse(json_get_string(record, "digest", ""), &digest);
	if (shelf_load_manifest(shelf, &digest, &manifest, err) < 0)
		return -err->code;

	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		json_set(out, keys[i], json_object_get(json_get(record, keys[i])));
	json_set(out, "config", json_object_get(json_get(manifest, "config")));
	json_copy(out, manifest, "kernel");

	json_object *files = json_set_array(out, "files");
	JSON_FOREACH(extent, json_get(manifest, "extents")) {
		const char *kind = json_length(files) ? BLOB_LAYER : BLOB_METADATA;

		if (!digest_parse(json_get_string(extent.value, "digest", ""), &digest))
			continue;

		autofree char *path =
			xasprintf("%s/%s", shelf->path, shelf_blob_path(&digest, kind).text);
		json_set_string(extent.value, "path", path);
		json_object_array_add(files, json_object_get(extent.value));
	}
	return 0;
}

int shelf_sync(const struct shelf *shelf, const char *folder, struct error *err)
{
	autoclose int fd = openat(shelf->dir, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || fsync(fd) < 0)
		return error_sys(err, "cannot write %s/%s", shelf->path, folder);
	return 0;
}
