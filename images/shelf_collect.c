/* Counts the files of a store that something needs, and frees the rest. */
#include <sys/stat.h>

#include "common/strv.h"
#include "common/units.h"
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

int shelf_used(const struct shelf *shelf, const char *except, json_object **out, struct error *err)
{
	autojson json_object *used = json_object_new_object();
	autostrv char **names = NULL;

	if (shelf_names(shelf, &names, err) < 0)
		return -err->code;
	STRV_FOREACH(name, names) {
		autojson json_object *record = NULL;
		int result = except && streq(*name, except)
				     ? 0
				     : shelf_load_record(shelf, *name, &record, err);

		/* A damaged record opens nothing; one that we cannot read may need any blob. */
		if (result < 0 && result != -EBADMSG)
			return result;

		autostrv char **files = json_get_strv(record, "files");
		STRV_FOREACH(file, files)
			json_set_bool(used, *file, true);
	}
	*out = take(used);
	return 0;
}

uint64_t shelf_size(const struct shelf *shelf, json_object *used)
{
	autodir DIR *listing = file_list(shelf->dir, "blobs");
	uint64_t size = 0;
	struct stat status;

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (json_get(used, entry->d_name) &&
		    fstatat(dirfd(listing), entry->d_name, &status, 0) == 0)
			size += status.st_size;
	return size;
}

int shelf_refuse_quota(const struct shelf *shelf, uint64_t needed, struct error *err)
{
	error_set(err, EDQUOT, "the image store would hold %s or more, and its quota is %s",
		  units_size(needed).text, units_size(shelf->quota).text);
	return error_hint(err, "remove images, as with: sandboxctl image prune --all; or raise "
			       "\"images\": {\"quota\"} in the node policy");
}

int shelf_collect(const struct shelf *shelf, struct error *err)
{
	autojson json_object *used = NULL;

	if (shelf_used(shelf, NULL, &used, err) < 0 ||
	    sweep(shelf, "names", NULL, RECORD_SUFFIX, err) < 0 ||
	    sweep(shelf, "stamps", used, "." BLOB_FOREIGN, err) < 0)
		return -err->code;
	return sweep(shelf, "blobs", used, NULL, err);
}
