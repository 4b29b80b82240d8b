/* The verb `snapshot`: brings a project's cached snapshot up to date, and gives a sandbox a copy.
 */
#include <libgen.h>

#include "images/pack/cache.h"
#include "images/pack/commit.h"
#include "images/pack/confine.h"
#include "images/pack/repack.h"
#include "images/pack/verbs.h"
#include "images/snapshot.h"
#include "images/stamp.h"

static const struct image_name name = { SNAPSHOT_IMAGE };

static void report(const struct repack *repack, json_object *result)
{
	const struct scan *scan = repack->scan;
	uint64_t files = 0, bytes = 0;

	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++) {
		files += S_ISREG(entry->mode);
		bytes += S_ISREG(entry->mode) ? entry->size : 0;
	}
	json_set_int(result, "files", files);
	json_set_int(result, "bytes", bytes);
	json_set_int(result, "packed_bytes", repack->bytes_read);
	json_set_bool(result, "reused", !scan->changed);
	json_set_strv(result, "skipped", scan->skipped);
	json_set_int(result, "skipped_count", scan->skipped_count);
}

static int refresh(const struct shelf *shelf, int cache, int top, bool scrub, json_object *result,
		   struct error *err)
{
	CLEANUP(catalog_unmap) struct catalog previous = { 0 };
	CLEANUP(scan_free) struct scan scan = { 0 };
	autoblobs struct blobs old = { 0 };
	autoblobs struct blobs made = { 0 };
	struct repack repack = { shelf, top, &scan, &old, scrub };

	/* A cached snapshot that is damaged, or of another release, is as good as none. */
	if (shelf_open_name(shelf, name.text, &old, err) < 0 ||
	    catalog_map(&old, &previous, err) < 0)
		blobs_close(&old);
	if (scan_folder(top, cache, &previous, &scan, err) < 0)
		return -err->code;
	catalog_unmap(&previous);
	repack_plan(&repack);
	if (scan.changed) {
		if (repack_run(&repack, &made, err) < 0 ||
		    commit_image(shelf, &made, &name, STAMP_SHARED, NULL, NULL, err) < 0)
			return -err->code;
		cache_trim(cache);
	}
	report(&repack, result);
	return 0;
}

/* The copy is made of hard links, where the filesystem has them. */
static int hand_over(const struct shelf *from, const char *into, json_object *result,
		     struct error *err)
{
	autoblobs struct blobs blobs = { 0 };
	autoshelf struct shelf shelf = { -1 };
	autojson json_object *record = NULL;

	if (shelf_open_name(from, name.text, &blobs, err) < 0 ||
	    shelf_create(into, &shelf, err) < 0 ||
	    commit_image(&shelf, &blobs, &name, STAMP_SHARED, NULL, &record, err) < 0 ||
	    shelf_sync(&shelf, "..", err) < 0)
		return -err->code;
	/* With today's link counts in the stamps, the sandbox's removal will not break them. */
	for (const struct blob *blob = blobs.at; blob < blobs.at + blobs.count; blob++)
		stamp_write(from->dir, shelf_stamp_path(&blob->digest, blob->kind).text, blob->fd,
			    &blob->digest, STAMP_SHARED);
	json_set_string(result, "digest", json_get_string(record, "digest", NULL));
	return 0;
}

static int capture(json_object *request, const char *source, const char *into, json_object *result,
		   struct error *err)
{
	CLEANUP(cache_leave) struct cache_slot slot = { .shelf.dir = -1 };
	const char *cache_path = json_get_string(request, "cache", "");
	autofree char *copy = xstrdup(into);
	autoclose int parent = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
	autoclose int top = open(source, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (top < 0 || parent < 0)
		return error_sys(err, "cannot open %s", top < 0 ? "it" : into);

	autoclose int cache = file_make_folder(AT_FDCWD, cache_path, 0700, err);
	const struct landlock_path paths[] = {
		{ top, LANDLOCK_READ },
		{ cache, LANDLOCK_READ | LANDLOCK_WRITE },
		{ parent, LANDLOCK_READ | LANDLOCK_WRITE }, /* to remove `into` on failure */
	};

	if (cache < 0 || confine(paths, ARRAY_LEN(paths), err) < 0 ||
	    cache_enter(cache_path, source, &slot, err) < 0 ||
	    refresh(&slot.shelf, cache, top, json_get_bool(request, "scrub"), result, err) < 0)
		return -err->code;
	return hand_over(&slot.shelf, into, result, err);
}

int capture_run(json_object *request, json_object *result, struct error *err)
{
	const char *source = json_get_string(request, "source", "");
	const char *into = json_get_string(request, "into", "");

	if (mkdir(into, 0700) < 0)
		return error_sys(err, "cannot create %s", into);
	if (capture(request, source, into, result, err) == 0)
		return 0;
	file_remove_tree(AT_FDCWD, into);
	return error_wrap(err, "cannot pack the workspace %s", source);
}
