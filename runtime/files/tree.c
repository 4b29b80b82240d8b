#include "runtime/files/tree.h"

enum layer {
	SNAPSHOT,
	APPLIED,
	CHANGES
};

struct record {
	const char *path;
	struct node node;
	enum layer layer;
	bool replaces;
};

static int read_parcel(FILE *in, enum layer layer, struct buf *records, struct error *err)
{
	static const mode_t types[PARCEL_END] = {
		[PARCEL_FILE] = S_IFREG,    [PARCEL_LINK] = S_IFLNK,    [PARCEL_FOLDER] = S_IFDIR,
		[PARCEL_REPLACE] = S_IFDIR, [PARCEL_SPECIAL] = S_IFIFO,
	};
	struct parcel_reader reader = { .in = in, .limit = INT64_MAX };
	struct parcel_entry entry;
	int more = 0;

	while (in && (more = parcel_next(&reader, &entry, err)) > 0) {
		struct record record = { xstrdup(entry.path), .layer = layer,
					 .replaces = entry.kind == PARCEL_REPLACE };

		if (types[entry.kind])
			record.node = (struct node){
				types[entry.kind] | entry.mode, fileno(in), entry.size,
				reader.offset - (entry.kind == PARCEL_LINK ? entry.size : 0)
			};
		buf_add(records, &record, sizeof record);
	}
	return more < 0 ? error_wrap(err, "the stored changes") : 0;
}

static int compare_records(const void *a, const void *b)
{
	const struct record *left = a, *right = b;

	return parcel_compare(left->path, right->path) ?: (int)left->layer - (int)right->layer;
}

static void add_record(struct item *item, const struct record *record)
{
	if (record->layer == SNAPSHOT) {
		item->original = record->node;
		if (!item->parent->base_hides)
			item->base = record->node;
		if (!item->parent->guest_hides)
			item->guest = record->node;
	} else {
		*(record->layer == APPLIED ? &item->base : &item->guest) = record->node;
	}
	/* The guest's record comes last, and only it can replace a folder. */
	item->base_hides = item->parent->base_hides || !S_ISDIR(item->base.mode);
	item->guest_hides =
		item->parent->guest_hides || !S_ISDIR(item->guest.mode) || record->replaces;
}

int tree_load(struct tree *tree, struct error *err)
{
	autobuf struct buf all = { 0 };

	buf_reserve(&all, 1);
	for (size_t i = 0; i < snapshot_count(tree->snapshot); i++) {
		struct snapshot_entry entry = snapshot_at(tree->snapshot, i);
		const struct record record = {
			entry.path,
			{ entry.mode, -1, S_ISDIR(entry.mode) ? 0 : entry.size, i, tree->snapshot },
		};

		if (*entry.path)
			buf_add(&all, &record, sizeof record);
	}
	if (read_parcel(tree->applied, APPLIED, &all, err) < 0 ||
	    read_parcel(tree->changes, CHANGES, &all, err) < 0)
		return -err->code;

	struct record *records = (void *)all.data;
	size_t count = all.length / sizeof *records;
	qsort(records, count, sizeof *records, compare_records);

	struct item *item = tree->items = xcalloc(count + 1, sizeof *item);
	item->path = "";
	item->original.mode = item->base.mode = item->guest.mode = S_IFDIR;
	for (size_t i = 0; i < count; i++) {
		if (!streq(records[i].path, item->path)) {
			struct item *parent = item;

			while (!parcel_within(records[i].path, parent->path))
				parent = parent->parent;
			*++item = (struct item){ records[i].path, parent };
		}
		add_record(item, &records[i]);
	}
	tree->count = item - tree->items + 1;
	return 0;
}

static int compare_to_item(const void *path, const void *item)
{
	return parcel_compare(path, ((const struct item *)item)->path);
}

struct item *tree_find(const struct tree *tree, const char *path)
{
	return bsearch(path, tree->items, tree->count, sizeof *tree->items, compare_to_item);
}

const char *tree_name(const struct item *item)
{
	return item->path + strlen(item->parent->path) + (item->parent->parent ? 1 : 0);
}

static const struct node *next_base(const struct item *item)
{
	return item->selected ? &item->guest : &item->base;
}

int tree_write_applied(const struct tree *tree, FILE *out, struct error *err)
{
	autofree bool *needed = xcalloc(tree->count, sizeof *needed);

	for (struct item *item = tree_end(tree) - 1; item > tree->items; item--) {
		const struct node *node = next_base(item);
		bool differs = node->mode ? !node->snapshot : item->original.mode != 0;

		if (S_ISDIR(next_base(item->parent)->mode) &&
		    (differs || needed[item - tree->items]))
			needed[item - tree->items] = needed[item->parent - tree->items] = true;
	}
	if (parcel_begin(out, err) < 0)
		return -err->code;
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		const struct node *node = next_base(item);
		const struct parcel_entry entry = { S_ISREG(node->mode)   ? PARCEL_FILE
						    : S_ISLNK(node->mode) ? PARCEL_LINK
						    : S_ISDIR(node->mode) ? PARCEL_FOLDER
									  : PARCEL_DELETE,
						    node->mode, node->size, 0, item->path };

		if (needed[item - tree->items] &&
		    (parcel_put(out, &entry, err) < 0 || node_copy(node, out, NULL, err) < 0))
			return -err->code;
	}
	return parcel_end(out, err);
}
