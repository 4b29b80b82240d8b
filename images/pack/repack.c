#include "images/pack/repack.h"

#include "images/pack/limit.h"
#include "images/pack/pack.h"
#include "images/pack/walk.h"
#include "images/stamp.h"

#define DEAD_ALLOWANCE (4 * MIB) /* in each layer */
#define SETTLE_MILLISECONDS 25   /* two ticks of the slowest kernel clock */

static uint64_t stored_size(const struct scan *scan, const struct catalog_entry *entry)
{
	struct content content = catalog_content(entry, scan->text.data);

	return S_ISREG(entry->mode) && entry->blob != SCAN_UNREAD ? content_stored(&content) : 0;
}

/*
 * A layer goes when most of it is dead, so rereading costs no more than the changes did. When
 * there are too many, all but the largest are merged into the new one.
 */
void repack_plan(struct repack *repack)
{
	const struct blobs *old = repack->old;
	struct scan *scan = repack->scan;
	uint64_t live[SCAN_UNREAD + 1] = { 0 };
	bool keep[SCAN_UNREAD + 1] = { false };
	size_t kept = 0, largest = 0;

	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++)
		live[entry->blob] += stored_size(scan, entry);
	for (size_t i = 0; i < old->count; i++) {
		uint64_t allowed = repack->scrub ? 0 : MAX(live[i], DEAD_ALLOWANCE);

		keep[i] = live[i] > 0 && old->at[i].size - live[i] <= allowed;
		kept += keep[i];
		if (keep[i] && live[i] > live[largest])
			largest = i;
	}

	bool crowded = scan->changed && kept >= LIMIT_SNAPSHOT_LAYERS;
	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++) {
		if (stored_size(scan, entry) == 0 ||
		    (keep[entry->blob] && (!crowded || entry->blob == largest)))
			continue;
		entry->blob = SCAN_UNREAD;
		scan->changed = true;
	}
}

/* Moves the old layers that are still in use into the pack, and numbers them as it does. */
static void adopt_layers(struct repack *repack, struct pack *pack)
{
	const struct scan *scan = repack->scan;
	uint8_t layers[SCAN_UNREAD] = { 0 };

	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++) {
		if (entry->blob == SCAN_UNREAD)
			continue;
		if (stored_size(scan, entry) == 0) {
			entry->blob = 0;
			continue;
		}

		struct blob *blob = &repack->old->at[entry->blob];
		if (blob->fd >= 0) {
			layers[entry->blob] = pack->layer_count;
			pack->layers[pack->layer_count++] = *blob;
			blob->fd = -1;
		}
		entry->blob = layers[entry->blob];
	}
}

/* A file that was written a moment ago is worth a short wait, or it is read again next time. */
static void let_settle(const struct scan *scan)
{
	int waited = 0;

	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++)
		while (entry->blob == SCAN_UNREAD && waited < SETTLE_MILLISECONDS &&
		       !stamp_is_settled(entry->ctime, stamp_clock())) {
			usleep(1000);
			waited++;
		}
}

/*
 * The entry describes the file as it was before the read, so a change during the read is seen by
 * the next scan. Exactly that size is stored, whatever the file does meanwhile.
 */
static int read_file(struct repack *repack, struct pack *pack, struct catalog_entry *entry,
		     struct error *err)
{
	struct timespec start = stamp_clock();
	struct content content;
	struct stat status;
	autoclose int fd =
		walk_open_file(repack->top, repack->scan->text.data + entry->path, &status, err);

	if (fd < 0 || pack_copy_file(pack, fd, status.st_size, &content, err) < 0)
		return -err->code;
	scan_describe(entry, &status);
	scan_place(repack->scan, entry, &content);
	if (!stamp_is_settled(status.st_ctim, start))
		entry->flags |= CATALOG_UNSETTLED;
	repack->bytes_read += entry->size;
	return 0;
}

static int put_entry(struct pack *pack, const struct scan *scan, const struct catalog_entry *entry,
		     struct error *err)
{
	struct inode inode = {
		.content = catalog_content(entry, scan->text.data),
		.target = S_ISLNK(entry->mode) ? scan->text.data + entry->extra : NULL,
		.mtime = entry->mtime.tv_sec,
		.mtime_nsec = entry->mtime.tv_nsec,
		.mode = entry->mode,
	};

	return tree_put(&pack->tree, scan->text.data + entry->path, &inode, err);
}

static int read_files(struct repack *repack, struct pack *pack, struct error *err)
{
	struct scan *scan = repack->scan;
	size_t count = 0;

	let_settle(scan);
	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++) {
		int result = entry->blob == SCAN_UNREAD ? read_file(repack, pack, entry, err) : 0;

		if (result < 0 && result != -ENOENT)
			return error_wrap(err, "%s", scan->text.data + entry->path);
		if (result == 0)
			scan_first(scan)[count++] = *entry;
	}
	scan->entries.length = count * sizeof(struct catalog_entry);
	return 0;
}

static int add_catalog(const struct pack *pack, struct scan *scan, struct blobs *out,
		       struct error *err)
{
	const struct catalog_header header = { CATALOG_VERSION, scan_count(scan) };
	autodraft struct draft draft = DRAFT_NONE;

	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++)
		entry->blob = pack->places[entry->blob];
	if (draft_open(pack->shelf, BLOB_CATALOG, &draft, err) < 0)
		return -err->code;
	draft_add(&draft, &header, sizeof header);
	draft_add(&draft, scan->entries.data, scan->entries.length);
	draft_add(&draft, scan->text.data, scan->text.length);
	return draft_finish_into(&draft, out, err);
}

int repack_run(struct repack *repack, struct blobs *out, struct error *err)
{
	struct scan *scan = repack->scan;
	autopack struct pack pack;

	pack_init(&pack, repack->shelf);
	adopt_layers(repack, &pack);
	if (pack_begin_layer(&pack, err) < 0 || read_files(repack, &pack, err) < 0 ||
	    pack_end_layer(&pack, err) < 0)
		return -err->code;
	/* Inodes point into the scan's text, which no longer moves. */
	for (struct catalog_entry *entry = scan_first(scan); entry < scan_end(scan); entry++)
		if (put_entry(&pack, scan, entry, err) < 0)
			return error_wrap(err, "%s", scan->text.data + entry->path);
	if (pack_finish(&pack, NULL, out, err) < 0)
		return -err->code;
	return add_catalog(&pack, scan, out, err);
}
