#include "images/upkeep.h"

#include "common/strv.h"
#include "images/shelf.h"

/* `seen` maps each file that was hashed to what is wrong with it, since images share files. */
static const char *verify_blob(const struct shelf *shelf, const struct blob *blob,
			       json_object *seen)
{
	struct shelf_path stamp = shelf_stamp_path(&blob->digest, blob->kind);
	struct error err;

	if (!json_get(seen, stamp.text)) {
		unlinkat(shelf->dir, stamp.text, 0);
		int result = shelf_verify_blob(shelf, blob->fd, &blob->digest, blob->kind, &err);
		json_set_string(seen, stamp.text, result < 0 ? err.message : "");
	}
	return json_get_string(seen, stamp.text, "");
}

static void verify_image(const struct shelf *shelf, const char *name, json_object *seen,
			 json_object *report)
{
	autoblobs struct blobs blobs = { 0 };
	autostrv char **errors = NULL;
	struct error err, ignored;
	int result =
		shelf_lock(shelf, LOCK_SH, &err) ?: shelf_open_unchecked(shelf, name, &blobs, &err);

	shelf_lock(shelf, LOCK_UN, &ignored);
	if (result == -ENOENT) /* it was removed meanwhile */
		return;
	if (result < 0)
		strv_add(&errors, err.message);

	json_object *entry = json_object_new_object();
	json_set_string(entry, "name", name);
	for (const struct blob *blob = blobs.at; blob < blobs.at + blobs.count; blob++) {
		const char *problem = verify_blob(shelf, blob, seen);

		if (*problem)
			strv_add(&errors, problem);
		if (streq(blob->kind, BLOB_MANIFEST))
			json_set_string(entry, "digest", blob->digest.text);
	}
	if (errors)
		json_set_strv(entry, "errors", errors);
	json_object_array_add(report, entry);
}

int upkeep_verify(const char *store, char *const *names, json_object *report, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };
	autojson json_object *seen = json_object_new_object();
	autostrv char **chosen = NULL;

	if (shelf_create(store, &shelf, err) < 0 ||
	    (!names && shelf_names(&shelf, &chosen, err) < 0))
		return -err->code;
	STRV_FOREACH(reference, names) {
		autojson json_object *image = NULL;
		int result = store_inspect(store, *reference, &image, err);

		if (result < 0 && result != -EBADMSG)
			return result;
		if (result < 0 && image_name_is_digest(*reference))
			return result;
		strv_add(&chosen, json_get_string(image, "name", *reference));
	}
	STRV_FOREACH(name, chosen)
		verify_image(&shelf, *name, seen, report);
	return 0;
}

static int measure(const struct shelf *shelf, uint64_t *size, struct error *err)
{
	autojson json_object *used = NULL;

	if (shelf_used(shelf, NULL, &used, err) < 0)
		return -err->code;
	*size = shelf_size(shelf, used);
	return 0;
}

int upkeep_size(const char *store, uint64_t *size, struct error *err)
{
	autoshelf struct shelf shelf = { -1 };

	return shelf_create(store, &shelf, err)
		       ?: shelf_lock(&shelf, LOCK_SH, err) ?: measure(&shelf, size, err);
}

int upkeep_prune(const char *store, bool all, char *const *in_use, json_object *result,
		 struct error *err)
{
	json_object *removed = json_set_array(result, "removed");
	autoshelf struct shelf shelf = { -1 };
	autostrv char **names = NULL;
	autostrv char **needed = NULL;
	uint64_t before = 0, after = 0;

	if (shelf_create(store, &shelf, err) < 0 || shelf_lock(&shelf, LOCK_EX, err) < 0 ||
	    shelf_names(&shelf, &names, err) < 0 || measure(&shelf, &before, err) < 0)
		return -err->code;
	strv_extend(&needed, in_use);
	STRV_FOREACH(name, names) {
		autojson json_object *record = NULL;

		if (store_is_held(*name) && shelf_load_record(&shelf, *name, &record, err) == 0)
			strv_add(&needed, json_get_string(record, "digest", ""));
	}
	STRV_FOREACH(name, names) {
		autojson json_object *record = NULL;
		int found = shelf_load_record(&shelf, *name, &record, err);
		bool unused = all && found == 0 &&
			      !strv_contains(needed, json_get_string(record, "digest", ""));
		struct image_name parsed;

		if (store_is_held(*name) || (found != -EBADMSG && !unused))
			continue;
		if (image_name_parse(*name, &parsed, err) < 0 ||
		    unlinkat(shelf.dir, shelf_record_path(&parsed).text, 0) < 0)
			return error_sys(err, "cannot remove the image %s", *name);
		json_object_array_add(removed, json_object_new_string(*name));
	}
	/* The names must be gone for good before their files go. */
	if (shelf_sync(&shelf, "names", err) < 0 || shelf_collect(&shelf, err) < 0 ||
	    measure(&shelf, &after, err) < 0)
		return -err->code;
	json_set_int(result, "freed", (int64_t)(before - MIN(before, after)));
	return 0;
}
