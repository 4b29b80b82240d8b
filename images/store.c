#include "images/store.h"

#include <stdatomic.h>

#include "common/strv.h"
#include "images/shelf.h"
#include "images/stamp.h"

#define HELD_PREFIX "sandboxd.held/"
#define BUILD_HOLDER "build-"

static int open_locked(const char *store, int lock, struct shelf *out, struct error *err)
{
	return shelf_open(store, out, err) < 0 ? -err->code : shelf_lock(out, lock, err);
}

/* Words a failure to reach an image for the person who asked for it. */
static int explain(const char *reference, struct error *err)
{
	if (err->code == ENOENT) {
		error_set(err, ENOENT, IMAGE_MISSING "%s", reference);
		if (strlen(reference) >= 12 && !reference[strspn(reference, "0123456789abcdef")])
			return error_hint(err, "give a name, or a whole digest with its sha256:, "
					       "as in: sandboxctl image ls --json");
		return error_hint(err, "see: sandboxctl image ls; add it with: sandboxctl image "
				       "pull HOST/NAME, or: sandboxctl image import FILE|DIR NAME");
	}
	if (err->code == EBADMSG) {
		error_wrap(err, "image %s", reference);
		return error_hint(err, "pull, import or build the image again to repair it");
	}
	return -err->code;
}

static int find_record(const struct shelf *shelf, const char *reference, json_object **out,
		       struct error *err)
{
	autostrv char **names = NULL;
	const char *pin = strchr(reference, '@');

	if (!image_name_is_digest(reference)) {
		int result = shelf_load_record(shelf, reference, out, err);

		/* What was pulled by its tag answers to the registry's digest too. */
		if (result != -ENOENT || !pin)
			return result;
	}
	if (shelf_names(shelf, &names, err) < 0)
		return -err->code;
	STRV_FOREACH(name, names) {
		autojson json_object *record = NULL;

		if (shelf_load_record(shelf, *name, &record, err) == 0 &&
		    streq(json_get_string(pin ? json_get(record, "origin") : record, "digest", ""),
			  pin ? pin + 1 : reference)) {
			*out = take(record);
			return 0;
		}
	}
	return error_set(err, ENOENT, "no name leads to %s", reference);
}

static const char *extent_kind(size_t index)
{
	return index == 0 ? BLOB_METADATA : BLOB_LAYER;
}

static int open_image(const char *store, const char *reference, struct image *image,
		      struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autojson json_object *record = NULL;
	autojson json_object *manifest = NULL;

	if (open_locked(store, LOCK_SH, &shelf, err) < 0 ||
	    find_record(&shelf, reference, &record, err) < 0)
		return -err->code;
	digest_parse(json_get_string(record, "digest", ""), &image->digest);
	if (shelf_load_manifest(&shelf, &image->digest, &manifest, err) < 0)
		return -err->code;
	image->config = json_object_get(json_get(manifest, "config"));
	image->kernel = xstrdup(json_get_string(manifest, "kernel", NULL));
	digest_parse(json_get_string(json_get(record, "origin"), "spec", ""), &image->spec);

	JSON_FOREACH(extent, json_get(manifest, "extents")) {
		size_t i = image->extent_count;
		struct digest digest;

		if (i == ARRAY_LEN(image->extents) ||
		    !digest_parse(json_get_string(extent.value, "digest", ""), &digest))
			return error_set(err, EBADMSG, "its manifest is not valid");

		int fd = shelf_open_blob(&shelf, &digest, extent_kind(i), err);
		if (fd < 0)
			return fd;
		image->extents[image->extent_count++] =
			(struct image_extent){ fd, json_get_int(extent.value, "size", 0), digest };
	}

	/* Hashing can take long, and the descriptors stay good whatever is removed meanwhile. */
	if (shelf_lock(&shelf, LOCK_UN, err) < 0)
		return -err->code;
	for (size_t i = 0; i < image->extent_count; i++)
		if (shelf_verify_blob(&shelf, image->extents[i].fd, &image->extents[i].digest,
				      extent_kind(i), err) < 0)
			return -err->code;
	return 0;
}

int image_open(const char *store, const char *reference, struct image *out, struct error *err)
{
	*out = (struct image){ 0 };
	if (open_image(store, reference, out, err) == 0)
		return 0;
	image_close(out);
	return explain(reference, err);
}

void image_close(struct image *image)
{
	while (image->extent_count > 0)
		close_fd(&image->extents[--image->extent_count].fd);
	json_free(&image->config);
	free(take(image->kernel));
}

int store_open_kernel(const char *store, const struct digest *digest, char **path,
		      struct error *err)
{
	autoshelf struct shelf shelf = { -1 };

	if (shelf_open(store, &shelf, err) < 0)
		return -err->code;
	*path = xasprintf("%s/%s", store, shelf_blob_path(digest, BLOB_KERNEL).text);
	return shelf_open_verified(&shelf, digest, BLOB_KERNEL, err);
}

int store_list(const char *store, json_object **out, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autostrv char **names = NULL;

	int result = open_locked(store, LOCK_SH, &shelf, err) ?: shelf_names(&shelf, &names, err);

	if (result < 0 && result != -ENOENT)
		return result;

	*out = json_object_new_array();
	STRV_FOREACH(name, names) {
		json_object *entry = NULL;

		if (store_is_held(*name))
			continue;
		if (shelf_load_record(&shelf, *name, &entry, err) < 0) {
			entry = json_object_new_object();
			json_set_string(entry, "name", *name);
			json_set(entry, "error", json_from_error(err));
		}
		json_object_object_del(entry, "version");
		json_object_object_del(entry, "files");
		json_object_array_add(*out, entry);
	}
	return 0;
}

int store_inspect(const char *store, const char *reference, json_object **out, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autojson json_object *entry = json_object_new_object();
	autojson json_object *record = NULL;

	if (open_locked(store, LOCK_SH, &shelf, err) < 0 ||
	    find_record(&shelf, reference, &record, err) < 0 ||
	    shelf_inspect(&shelf, record, entry, err) < 0)
		return explain(reference, err);
	*out = take(entry);
	return 0;
}

static int remove_name(const char *store, const char *name, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	struct image_name parsed;

	if (image_name_parse(name, &parsed, err) < 0 ||
	    open_locked(store, LOCK_EX, &shelf, err) < 0)
		return explain(name, err);
	if (unlinkat(shelf.dir, shelf_record_path(&parsed).text, 0) < 0) {
		error_sys(err, "cannot remove the image %s", name);
		return explain(name, err);
	}
	/* The name must be gone for good before its files go. */
	if (shelf_sync(&shelf, "names", err) < 0 || shelf_collect(&shelf, err) < 0)
		return error_wrap(err, "%s is removed, but its files are not", name);
	return 0;
}

bool store_is_held(const char *name)
{
	return after_prefix(name, HELD_PREFIX) != NULL;
}

static int check_not_held(const char *name, struct error *err)
{
	if (store_is_held(name))
		return error_set(err, EINVAL, "names that start with " HELD_PREFIX " are reserved");
	return 0;
}

int store_check_name(const char *name, struct error *err)
{
	struct image_name parsed;

	if (image_name_parse(name, &parsed, err) < 0)
		return -err->code;
	if (image_name_digest(&parsed))
		return error_set(err, EINVAL, "only a pull gives a name with a digest in it");
	return check_not_held(name, err);
}

int store_remove(const char *store, const char *name, struct error *err)
{
	return check_not_held(name, err) ?: remove_name(store, name, err);
}

char *store_held_name(const char *holder)
{
	return xasprintf(HELD_PREFIX "%s", holder);
}

char *store_build_holder(void)
{
	static atomic_uint count;

	return xasprintf(BUILD_HOLDER "%d-%u", getpid(), count++);
}

int store_hold(const char *store, const struct digest *digest, const char *holder,
	       struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autofree char *name = store_held_name(holder);
	autojson json_object *record = NULL;
	struct image_name parsed;

	if (image_name_parse(name, &parsed, err) < 0 ||
	    open_locked(store, LOCK_EX, &shelf, err) < 0 ||
	    find_record(&shelf, digest->text, &record, err) < 0)
		return explain(digest->text, err);
	return json_save(shelf.dir, shelf_record_path(&parsed).text, record, FILE_DURABLE, err);
}

int store_release(const char *store, const char *holder, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autofree char *name = store_held_name(holder);
	autojson json_object *record = NULL;

	/* Most sandboxes hold nothing, and need not wait for the lock to find that out. */
	if ((shelf_open(store, &shelf, err) ?: shelf_load_record(&shelf, name, &record, err)) ==
	    -ENOENT)
		return 0;
	return remove_name(store, name, err);
}

static bool is_empty(int dir, const char *file)
{
	struct stat status;

	return fstatat(dir, file, &status, 0) == 0 && status.st_size == 0;
}

static bool is_abandoned_build(UNUSED int dir, const char *file)
{
	const char *holder = strchr(file, '+');
	autofree char *folder = xasprintf("%.*s/", (int)strcspn(file, "+"), file);
	const char *pid =
		store_is_held(folder) && holder ? after_prefix(holder + 1, BUILD_HOLDER) : NULL;

	return pid && strtol(pid, NULL, 10) != getpid();
}

static void remove_if(const struct shelf *shelf, const char *folder,
		      bool (*test)(int dir, const char *file))
{
	autodir DIR *listing = file_list(shelf->dir, folder);

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (test(dirfd(listing), entry->d_name))
			unlinkat(dirfd(listing), entry->d_name, 0);
}

int store_recover(const char *store, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };

	if (open_locked(store, LOCK_EX, &shelf, err) < 0)
		return err->code == ENOENT ? 0 : -err->code;
	/* What a power cut can leave of an import that was not durable. */
	remove_if(&shelf, "names", is_empty);
	remove_if(&shelf, "stamps", stamp_is_volatile);
	remove_if(&shelf, "names", is_abandoned_build);
	return shelf_collect(&shelf, err);
}

int store_open_verified(const char *store, const char *path, const struct digest *expected,
			struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return error_sys(err, "cannot open %s", path);
	if (shelf_create(store, &shelf, err) < 0 ||
	    stamp_verify(shelf.dir, shelf_stamp_path(expected, BLOB_FOREIGN).text, fd, expected,
			 path, err) < 0)
		return -err->code;
	return take_fd(&fd);
}

void store_forget_verified(const char *store, const struct digest *digest)
{
	autofree char *stamp =
		xasprintf("%s/%s", store, shelf_stamp_path(digest, BLOB_FOREIGN).text);

	unlink(stamp);
}
