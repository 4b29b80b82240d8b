/* Frees the files of a store that nothing needs. */
#include "common/strv.h"
#include "images/shelf.h"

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

		if (json_get(used, file) || (kept && streq(strrchr(file, '.') ?: "", kept)))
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
