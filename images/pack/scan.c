#include "images/pack/scan.h"

#include <limits.h>

#include "common/job.h"
#include "common/strv.h"
#include "common/text.h"
#include "common/units.h"
#include "images/pack/limit.h"
#include "images/pack/walk.h"
#include "images/stamp.h"

struct scanner {
	struct scan *scan;
	const struct catalog *previous;
	size_t next; /* in `previous`, which has the order of the walk */
	uint64_t bytes;
};

void scan_free(struct scan *scan)
{
	buf_free(&scan->entries);
	buf_free(&scan->text);
	strv_free(&scan->skipped);
}

static uint32_t add_text(struct scan *scan, const void *data, size_t size)
{
	uint32_t offset = scan->text.length;

	buf_add(&scan->text, data, size);
	return offset;
}

void scan_describe(struct catalog_entry *entry, const struct stat *status)
{
	entry->mode = status->st_mode & ~(S_ISUID | S_ISGID);
	entry->size = S_ISREG(status->st_mode) ? status->st_size : 0;
	entry->inode = status->st_ino;
	entry->mtime = status->st_mtim;
	entry->ctime = status->st_ctim;
}

void scan_place(struct scan *scan, struct catalog_entry *entry, const struct content *content)
{
	entry->blob = content->layer;
	entry->block = content->block;
	entry->flags &= ~CATALOG_HOLES;
	if (!content->chunks)
		return;
	add_text(scan, "\0\0\0", -scan->text.length % sizeof(uint32_t));
	entry->extra = add_text(scan, content->chunks,
				content_chunk_count(content->size) * sizeof(uint32_t));
	entry->flags |= CATALOG_HOLES;
}

static const struct catalog_entry *find_previous(struct scanner *scanner, const char *path)
{
	const struct catalog *previous = scanner->previous;

	for (; scanner->next < previous->count; scanner->next++) {
		const struct catalog_entry *entry = &previous->entries[scanner->next];
		int order = catalog_compare(previous->text + entry->path, path);

		if (order >= 0)
			return order == 0 ? entry : NULL;
	}
	return NULL;
}

static bool looks_same(const struct catalog_entry *old, const struct catalog_entry *now)
{
	if (old->mode != now->mode || old->size != now->size ||
	    !stamp_same_time(old->mtime, now->mtime))
		return false;
	return !S_ISREG(now->mode) ||
	       (old->inode == now->inode && !(old->flags & CATALOG_UNSETTLED) &&
		stamp_same_time(old->ctime, now->ctime));
}

static void skip(struct scan *scan, const char *path)
{
	if (scan->skipped_count++ < SCAN_SKIPPED_MAX) {
		autofree char *shown = text_to_utf8(path);

		strv_add(&scan->skipped, shown);
	}
}

static int add_link(struct scan *scan, const struct walk_entry *found, struct catalog_entry *entry,
		    struct error *err)
{
	char target[PATH_MAX];

	if (walk_read_link(found, target, err) < 0)
		return -err->code;
	entry->size = strlen(target);
	entry->extra = add_text(scan, target, entry->size + 1);
	return 0;
}

static int add_entry(const struct walk_entry *found, void *context, struct error *err)
{
	struct scanner *scanner = context;
	struct scan *scan = scanner->scan;
	const char *old_text = scanner->previous->text;
	struct catalog_entry entry = { 0 };

	scan_describe(&entry, &found->status);
	if (!S_ISREG(entry.mode) && !S_ISDIR(entry.mode) && !S_ISLNK(entry.mode)) {
		skip(scan, found->path);
		return 0;
	}
	if (scan_count(scan) == LIMIT_ENTRIES || scan->text.length > LIMIT_TREE_MEMORY)
		return error_set(err, EFBIG, "it passes the limit of %d entries or %s of paths",
				 LIMIT_ENTRIES, units_size(LIMIT_TREE_MEMORY).text);
	if (S_ISLNK(entry.mode) && add_link(scan, found, &entry, err) < 0)
		return -err->code;
	entry.path = add_text(scan, found->path, strlen(found->path) + 1);

	const struct catalog_entry *old = find_previous(scanner, found->path);
	bool same = old && looks_same(old, &entry) &&
		    (!S_ISLNK(entry.mode) ||
		     streq(old_text + old->extra, scan->text.data + entry.extra));

	if (S_ISREG(entry.mode) && same) {
		struct content content = catalog_content(old, old_text);

		scan_place(scan, &entry, &content);
	} else if (S_ISREG(entry.mode)) {
		entry.blob = SCAN_UNREAD;
	}
	scan->changed |= !same;
	buf_add(&scan->entries, &entry, sizeof entry);
	job_progress("scanning", scanner->bytes += entry.size, 0);
	return 0;
}

int scan_folder(int top, int own, const struct catalog *previous, struct scan *out,
		struct error *err)
{
	struct scanner scanner = { out, previous };

	if (walk_folder(top, own, add_entry, &scanner, err) < 0)
		return -err->code;
	if (scan_count(out) == 0)
		return error_set(err, ENOENT, "it was removed");
	out->changed |= scan_count(out) != previous->count;
	return 0;
}
