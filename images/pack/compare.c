/* The verb `compare`: names the paths at which two images differ. */
#include "common/text.h"
#include "images/pack/confine.h"
#include "images/pack/limit.h"
#include "images/pack/load.h"
#include "images/pack/verbs.h"

struct side {
	struct loaded loaded;
	struct node **nodes;
	char *data;
};

struct comparison {
	struct side sides[2];
	struct buf folders; /* pairs of nodes, still to be compared */
	json_object *listed;
	int64_t count;
};

static void comparison_free(struct comparison *comparison)
{
	for (size_t i = 0; i < ARRAY_LEN(comparison->sides); i++) {
		free(comparison->sides[i].nodes);
		free(comparison->sides[i].data);
		load_free(&comparison->sides[i].loaded);
	}
	buf_free(&comparison->folders);
}

static void note(struct comparison *comparison, const struct node *node, const char *what)
{
	if (comparison->count++ >= LIMIT_DIFFERENCES)
		return;

	json_object *entry = json_object_new_object();
	autofree char *path = tree_path(node);
	autofree char *text = text_to_utf8(path);

	json_set_string(entry, "path", text);
	json_set_string(entry, "what", what);
	json_object_array_add(comparison->listed, entry);
}

/* 1 if they differ. */
static int compare_contents(const struct side *sides, const struct content *a,
			    const struct content *b)
{
	const struct pack *first = &sides[0].loaded.pack, *second = &sides[1].loaded.pack;

	if (a->size != b->size)
		return 1;
	if (!a->chunks && !b->chunks && a->block == b->block &&
	    digest_equal(&first->layers[a->layer].digest, &second->layers[b->layer].digest))
		return 0;
	for (uint64_t offset = 0; offset < a->size; offset += CONTENT_CHUNK) {
		size_t size = MIN(CONTENT_CHUNK, a->size - offset);

		if (pack_read(first, a, offset, sides[0].data, size) < 0 ||
		    pack_read(second, b, offset, sides[1].data, size) < 0)
			return -errno;
		if (memcmp(sides[0].data, sides[1].data, size) != 0)
			return 1;
	}
	return 0;
}

static const char *compare_status(const struct inode *a, const struct inode *b)
{
	if ((a->mode ^ b->mode) & S_IFMT)
		return "type";
	if (S_ISLNK(a->mode) && !streq(a->target, b->target))
		return "target";
	if (a->device != b->device)
		return "device number";
	if (a->mode != b->mode)
		return "mode";
	if (a->uid != b->uid || a->gid != b->gid)
		return "owner";
	if (a->xattrs_size != b->xattrs_size ||
	    (a->xattrs_size && memcmp(a->xattrs, b->xattrs, a->xattrs_size) != 0))
		return "attributes";
	if (a->links != b->links)
		return "hard links";
	return a->mtime != b->mtime || a->mtime_nsec != b->mtime_nsec ? "time" : NULL;
}

static int compare_nodes(struct comparison *comparison, struct node *const pair[2],
			 struct error *err)
{
	const struct inode *a = pair[0]->inode, *b = pair[1]->inode;
	int differs = S_ISREG(a->mode) && S_ISREG(b->mode)
			      ? compare_contents(comparison->sides, &a->content, &b->content)
			      : 0;
	const char *what = differs ? "contents" : compare_status(a, b);

	if (differs < 0)
		return error_sys(err, "cannot read the images");
	if (what)
		note(comparison, pair[0], what);
	if (S_ISDIR(a->mode) && S_ISDIR(b->mode))
		buf_add(&comparison->folders, pair, 2 * sizeof(void *));
	return 0;
}

static int compare_children(struct comparison *comparison, struct node *const folders[2],
			    struct error *err)
{
	struct node **a = comparison->sides[0].nodes + folders[0]->first_child;
	struct node **b = comparison->sides[1].nodes + folders[1]->first_child;
	struct node **a_end = a + folders[0]->child_count, **b_end = b + folders[1]->child_count;

	while (a < a_end || b < b_end) {
		int order = a == a_end ? 1 : b == b_end ? -1 : strcmp((*a)->name, (*b)->name);

		if (order < 0)
			note(comparison, *a++, "only in the first");
		else if (order > 0)
			note(comparison, *b++, "only in the second");
		else if (compare_nodes(comparison, (struct node *[]){ *a++, *b++ }, err) < 0)
			return -err->code;
	}
	return 0;
}

int compare_run(json_object *request, json_object *result, struct error *err)
{
	static const char *const keys[] = { "first", "second" };
	autoshelf struct shelf shelf = { -1 };
	CLEANUP(comparison_free)
	struct comparison comparison = { { { LOADED_NONE }, { LOADED_NONE } },
					 .listed = json_set_array(result, "differences") };
	struct node *pair[2];

	if (shelf_open(json_get_string(request, "store", ""), &shelf, err) < 0 ||
	    confine(&(struct landlock_path){ shelf.dir, LANDLOCK_READ }, 1, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
		struct side *side = &comparison.sides[i];
		size_t count;

		if (load_image(&shelf, json_get_string(request, keys[i], ""), &side->loaded, err) <
		    0)
			return -err->code;
		side->nodes = tree_list(&side->loaded.pack.tree, &count);
		side->data = xcalloc(1, CONTENT_CHUNK);
		for (size_t n = 0; n < count; n++)
			side->nodes[n]->inode->links++;
		pair[i] = side->nodes[0];
	}
	if (compare_nodes(&comparison, pair, err) < 0)
		return -err->code;
	while (comparison.folders.length > 0) {
		memcpy(pair, comparison.folders.data, sizeof pair);
		buf_drop(&comparison.folders, sizeof pair);
		if (compare_children(&comparison, pair, err) < 0)
			return -err->code;
	}
	json_set_int(result, "difference_count", comparison.count);
	return 0;
}
