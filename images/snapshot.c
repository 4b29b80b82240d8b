#include "images/snapshot.h"

#include <sys/stat.h>

#include "images/catalog.h"

struct snapshot {
	struct blobs blobs;
	struct catalog catalog;
};

int snapshot_open(const char *folder, struct snapshot **out, struct error *err)
{
	CLEANUP(snapshot_close) struct snapshot *snapshot = xcalloc(1, sizeof *snapshot);
	autoshelf struct shelf shelf = { -1 };

	/* Nothing writes to a snapshot once it is made, so it needs no lock. */
	if (shelf_open(folder, &shelf, err) < 0 ||
	    shelf_open_name(&shelf, SNAPSHOT_IMAGE, &snapshot->blobs, err) < 0 ||
	    catalog_map(&snapshot->blobs, &snapshot->catalog, err) < 0 ||
	    catalog_check(&snapshot->catalog, snapshot->blobs.count, err) < 0)
		return error_wrap(err, "cannot open the workspace's snapshot");
	*out = take(snapshot);
	return 0;
}

void snapshot_close(struct snapshot **snapshot)
{
	if (!*snapshot)
		return;
	catalog_unmap(&(*snapshot)->catalog);
	blobs_close(&(*snapshot)->blobs);
	free(take(*snapshot));
}

/* The top folder is not one of the entries that callers see. */
size_t snapshot_count(const struct snapshot *snapshot)
{
	return snapshot->catalog.count - 1;
}

static const struct catalog_entry *entry_at(const struct snapshot *snapshot, size_t index)
{
	if (index >= snapshot_count(snapshot))
		abort();
	return &snapshot->catalog.entries[index + 1];
}

struct snapshot_entry snapshot_at(const struct snapshot *snapshot, size_t index)
{
	const struct catalog_entry *entry = entry_at(snapshot, index);

	return (struct snapshot_entry){ snapshot->catalog.text + entry->path, entry->mode,
					entry->size, index };
}

bool snapshot_find(const struct snapshot *snapshot, const char *path, struct snapshot_entry *out)
{
	for (size_t low = 0, high = snapshot_count(snapshot); low < high;) {
		struct snapshot_entry middle = snapshot_at(snapshot, low + (high - low) / 2);
		int order = catalog_compare(path, middle.path);

		if (order == 0) {
			*out = middle;
			return true;
		}
		if (order < 0)
			high = middle.index;
		else
			low = middle.index + 1;
	}
	return false;
}

int snapshot_read(const struct snapshot *snapshot, const struct snapshot_entry *entry,
		  uint64_t offset, void *data, size_t size, struct error *err)
{
	const struct catalog_entry *stored = entry_at(snapshot, entry->index);
	const char *text = snapshot->catalog.text;
	struct content content = catalog_content(stored, text);

	if (offset > stored->size || size > stored->size - offset)
		return error_set(err, EINVAL, "cannot read past the end of %s", entry->path);
	if (size > 0 && S_ISLNK(stored->mode))
		memcpy(data, text + stored->extra + offset, size);
	else if (content_read(&content, snapshot->blobs.at[stored->blob].fd, offset, data, size) <
		 0)
		return error_sys(err, "cannot read %s from the snapshot", entry->path);
	return 0;
}
