#include "images/shelf.h"

#include <stdio.h>

#include "common/strv.h"
#include "images/stamp.h"

#define RECORD_SUFFIX ".json"

static const char *const folders[] = { "names", "blobs", "stamps" };

int shelf_open(const char *path, struct shelf *out, struct error *err)
{
	*out = (struct shelf){ open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), path };
	return out->dir < 0 ? error_sys(err, "cannot open the image store %s", path) : 0;
}

int shelf_create(const char *path, struct shelf *out, struct error *err)
{
	*out = (struct shelf){ file_make_folder(AT_FDCWD, path, 0700, err), path };
	if (out->dir < 0)
		return out->dir;
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (mkdirat(out->dir, folders[i], 0700) < 0 && errno != EEXIST)
			return error_sys(err, "cannot create %s/%s", path, folders[i]);
	return 0;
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

static bool has_suffix(const char *file, const char *suffix)
{
	return streq(strrchr(file, '.') ?: "", suffix);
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
		if (!has_suffix(entry->d_name, RECORD_SUFFIX))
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

int shelf_load_manifest(const struct shelf *shelf, const struct digest *digest, json_object **out,
			struct error *err)
{
	autoclose int fd = shelf_open_verified(shelf, digest, BLOB_MANIFEST, err);

	return fd < 0 ? fd : load(shelf, shelf_blob_path(digest, BLOB_MANIFEST).text, out, err);
}

int shelf_inspect(const struct shelf *shelf, json_object *record, json_object *out,
		  struct error *err)
{
	static const char *const keys[] = { "name", "digest", "size", "layers", "imported" };
	autojson json_object *manifest = NULL;
	struct digest digest;

	digest_parse(json_get_string(record, "digest", ""), &digest);
	if (shelf_load_manifest(shelf, &digest, &manifest, err) < 0)
		return -err->code;

	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		json_set(out, keys[i], json_object_get(json_get(record, keys[i])));
	json_set(out, "config", json_object_get(json_get(manifest, "config")));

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

/* Removes the files that are not keys of `used` and do not end in `kept`, which may be NULL. */
static int sweep(const struct shelf *shelf, const char *folder, json_object *used, const char *kept,
		 struct error *err)
{
	autodir DIR *listing = file_list(shelf->dir, folder);

	if (!listing)
		return errno == ENOENT ? 0
				       : error_sys(err, "cannot list %s/%s", shelf->path, folder);
	for (const struct dirent *entry; (entry = file_next(listing));) {
		const char *file = entry->d_name;

		if (json_get(used, file) || (kept && has_suffix(file, kept)))
			continue;
		if (file_remove_tree(dirfd(listing), file) < 0)
			return error_sys(err, "cannot remove %s/%s/%s", shelf->path, folder, file);
	}
	return 0;
}

int shelf_collect(const struct shelf *shelf, struct error *err)
{
	autojson json_object *used = json_object_new_object();
	autostrv char **names = NULL;

	if (shelf_names(shelf, &names, err) < 0)
		return -err->code;
	STRV_FOREACH(name, names) {
		autojson json_object *record = NULL;
		int result = shelf_load_record(shelf, *name, &record, err);

		/* A damaged record opens nothing; one that we cannot read may need any blob. */
		if (result < 0 && result != -EBADMSG)
			return result;

		autostrv char **files = json_get_strv(record, "files");
		STRV_FOREACH(file, files)
			json_set_bool(used, *file, true);
	}
	if (sweep(shelf, "names", NULL, RECORD_SUFFIX, err) < 0 ||
	    sweep(shelf, "stamps", used, "." BLOB_FOREIGN, err) < 0)
		return -err->code;
	return sweep(shelf, "blobs", used, NULL, err);
}
