#include "images/pack/tree.h"

#include <limits.h>
#include <search.h>

#include "common/units.h"
#include "images/pack/limit.h"

#define SLAB_SIZE MIB

struct slab {
	struct slab *older;
	size_t used, size;
	char data[];
};

static const struct inode implicit_folder = { .mode = S_IFDIR | 0755 };

void *tree_keep(struct tree *tree, const void *data, size_t size)
{
	size_t room = roundup(size + 1, sizeof(void *)); /* text gets a NUL */
	struct slab *slab = tree->slab;

	if (!slab || room > slab->size - slab->used) {
		slab = xcalloc(1, sizeof *slab + MAX(room, SLAB_SIZE));
		*slab = (struct slab){ tree->slab, 0, MAX(room, SLAB_SIZE) };
		tree->slab = slab;
		tree->memory += slab->size;
	}
	slab->used += room;
	return memcpy(slab->data + slab->used - room, data, size);
}

static struct node *new_node(struct tree *tree, struct node *parent, const char *name,
			     size_t length)
{
	struct node node = { .name = tree_keep(tree, name, length),
			     .name_length = length,
			     .parent = parent,
			     .older = tree->newest };

	return tree->newest = tree_keep(tree, &node, sizeof node);
}

void tree_init(struct tree *tree)
{
	*tree = (struct tree){ 0 };
	tree->root = new_node(tree, NULL, "", 0);
	tree->root->parent = tree->root;
	tree->root->inode = tree_keep(tree, &implicit_folder, sizeof implicit_folder);
}

static void leave_to_slab(UNUSED void *node)
{
}

void tree_free(struct tree *tree)
{
	for (struct node *node = tree->newest; node; node = node->older)
		tdestroy(node->children, leave_to_slab);
	while (tree->slab) {
		autofree struct slab *slab = tree->slab;

		tree->slab = slab->older;
	}
	*tree = (struct tree){ 0 };
}

static int compare_nodes(const void *left, const void *right)
{
	const struct node *a = left, *b = right;

	return memcmp(a->name, b->name, MIN(a->name_length, b->name_length))
		       ?: a->name_length - b->name_length;
}

/*
 * Making a folder opaque only raises its floor, which each visit passes down. So it takes constant
 * time, and spares the same layer's entries wherever they come in the archive.
 */
static bool visit(struct node *node)
{
	node->floor = MAX(node->floor, node->parent->floor);
	return node->inode && node->layer >= node->parent->floor;
}

static struct node *find_child(struct node *folder, const char *name, size_t length)
{
	struct node key = { .name = name, .name_length = length };
	struct node **found = tfind(&key, &folder->children, compare_nodes);

	return found && visit(*found) ? *found : NULL;
}

static void touch(const struct tree *tree, struct node *node)
{
	for (; node->layer != tree->layer; node = node->parent)
		node->layer = tree->layer;
}

static struct node *set_child(struct tree *tree, struct node *folder, const char *name,
			      size_t length, struct inode *inode)
{
	struct node *node = new_node(tree, folder, name, length);
	struct node **slot = tsearch(node, &folder->children, compare_nodes);

	if (!slot)
		abort();
	*slot = node;
	node->inode = inode;
	touch(tree, node);
	return node;
}

static int count_entry(struct tree *tree, struct error *err)
{
	if (++tree->entries > LIMIT_ENTRIES)
		return error_set(err, EFBIG, "there are more entries than the limit of %d",
				 LIMIT_ENTRIES);
	if (tree->memory > LIMIT_TREE_MEMORY)
		return error_set(err, EFBIG, "names and attributes take more than the limit of %s",
				 units_size(LIMIT_TREE_MEMORY).text);
	return 0;
}

static bool is_dots(const char *name, size_t length, size_t dots)
{
	return length == dots && strspn(name, ".") >= dots;
}

static int long_name(struct error *err)
{
	return error_set(err, EINVAL, "a name is longer than the limit of %d bytes", NAME_MAX);
}

/*
 * Follows a path and every link in it. With `create` it leads to a folder, made if need be;
 * otherwise -ENOENT says that it leads nowhere.
 */
static int resolve(struct tree *tree, const char *path, bool create, struct node **out,
		   struct error *err)
{
	const char *rest[LIMIT_SYMLINKS + 1] = { path }; /* of the path and of each open link */
	struct node *at = tree->root;

	for (size_t depth = 0, links = 0; depth > 0 || *rest[0];) {
		const char *name = rest[depth] + strspn(rest[depth], "/");
		size_t length = strcspn(name, "/");

		rest[depth] = name + length;
		if (length == 0) {
			depth -= depth > 0;
			continue;
		}
		if (length > NAME_MAX)
			return long_name(err);
		if (is_dots(name, length, 1) || is_dots(name, length, 2)) {
			at = length == 2 ? at->parent : at;
			continue;
		}

		struct node *next = find_child(at, name, length);
		if (next && tree->marking)
			next->mark = MAX(next->mark, MARK_KEPT);
		if (next && S_ISLNK(next->inode->mode)) {
			if (++links > LIMIT_SYMLINKS)
				return error_set(err, EINVAL,
						 "it passes through more than the limit of %d "
						 "symbolic links",
						 LIMIT_SYMLINKS);
			rest[++depth] = next->inode->target;
			at = *rest[depth] == '/' ? tree->root : at;
			continue;
		}
		if (!next && !create)
			return error_set(err, ENOENT, "%.*s does not exist", (int)length, name);
		if (create && (!next || !S_ISDIR(next->inode->mode))) {
			if (next && next->layer == tree->layer)
				return error_set(err, EINVAL, "%s is not a folder", next->name);
			if (count_entry(tree, err) < 0)
				return -err->code;
			next = set_child(tree, at, name, length,
					 tree_keep(tree, &implicit_folder, sizeof implicit_folder));
		}
		at = next;
	}
	*out = at;
	return 0;
}

static int check_path(const char *path, struct error *err)
{
	if (strlen(path) >= PATH_MAX)
		return error_set(err, EINVAL, "the path is longer than the limit of %d bytes",
				 PATH_MAX - 1);
	for (size_t length; *path; path += length + (path[length] == '/')) {
		length = strcspn(path, "/");
		if (length > NAME_MAX)
			return long_name(err);
		if (is_dots(path, length, 2))
			return error_set(err, EINVAL, "a path with \"..\" could leave the image");
	}
	return 0;
}

/* A path's last name, which is empty for the root, and what is there now. */
struct place {
	struct node *folder, *node;
	const char *name;
	size_t length;
};

static int locate(struct tree *tree, const char *path, bool create, struct place *out,
		  struct error *err)
{
	size_t end = strlen(path);

	*out = (struct place){ .folder = tree->root, .name = path };
	if (check_path(path, err) < 0 || count_entry(tree, err) < 0)
		return -err->code;
	while (end > 0 && (path[end - 1] == '/' ||
			   (path[end - 1] == '.' && (end == 1 || path[end - 2] == '/'))))
		end--;

	const char *slash = memrchr(path, '/', end);
	out->name = slash ? slash + 1 : path;
	out->length = path + end - out->name;

	autofree char *folder = xstrndup(path, out->name - path);
	if (resolve(tree, folder, create, &out->folder, err) < 0)
		return -err->code;
	out->node = out->length ? find_child(out->folder, out->name, out->length) : tree->root;
	return 0;
}

static int attach(struct tree *tree, const char *path, struct inode *inode, struct error *err)
{
	struct place place;

	if (locate(tree, path, true, &place, err) < 0)
		return -err->code;
	if (place.node && S_ISDIR(place.node->inode->mode) && S_ISDIR(inode->mode)) {
		place.node->inode = inode;
		touch(tree, place.node);
	} else if (place.node == tree->root) {
		return error_set(err, EINVAL, "the root must be a folder");
	} else {
		set_child(tree, place.folder, place.name, place.length, inode);
	}
	return 0;
}

int tree_put(struct tree *tree, const char *path, const struct inode *inode, struct error *err)
{
	struct inode *copy = tree_keep(tree, inode, sizeof *inode);

	if (S_ISLNK(inode->mode)) {
		copy->content.size = strlen(inode->target);
		if (copy->content.size == 0 || copy->content.size >= PATH_MAX)
			return error_set(err, EINVAL, "a link's target must have 1 to %d bytes",
					 PATH_MAX - 1);
		copy->target = tree_keep(tree, inode->target, copy->content.size);
		copy->mode = S_IFLNK | 0777;
	}
	copy->xattrs =
		inode->xattrs_size ? tree_keep(tree, inode->xattrs, inode->xattrs_size) : NULL;
	return attach(tree, path, copy, err);
}

int tree_link(struct tree *tree, const char *path, const char *existing, struct error *err)
{
	struct place place;
	int result = locate(tree, existing, false, &place, err);

	if (result < 0 && result != -ENOENT)
		return error_wrap(err, "hard link to %s", existing);
	if (result < 0 || !place.node || S_ISDIR(place.node->inode->mode))
		return error_set(err, EINVAL, "it is a hard link to %s, which is not a file there",
				 existing);
	return attach(tree, path, place.node->inode, err);
}

struct node *tree_add(struct tree *tree, struct node *folder, const char *name, size_t length,
		      struct inode *inode)
{
	tree->entries++;
	return set_child(tree, folder, name, length, inode);
}

int tree_hide(struct tree *tree, const char *folder, const char *name, struct error *err)
{
	struct node *node = NULL;

	if (check_path(folder, err) < 0 || count_entry(tree, err) < 0)
		return -err->code;
	if (name && (!*name || streq(name, ".") || streq(name, "..") || strlen(name) > NAME_MAX))
		return error_set(err, EINVAL, "the whiteout names no file");
	if (resolve(tree, folder, false, &node, err) < 0)
		return err->code == ENOENT ? 0 : -err->code;
	if (node && name)
		node = find_child(node, name, strlen(name));
	if (node && name && node->layer < tree->layer)
		node->inode = NULL;
	else if (node)
		node->floor = tree->layer;
	return 0;
}

const struct inode *tree_find(struct tree *tree, const char *path)
{
	struct error ignored;
	struct node *node;

	return resolve(tree, path, false, &node, &ignored) < 0 ? NULL : node->inode;
}

struct node *tree_mark(struct tree *tree, const char *path)
{
	struct node *node = NULL;
	struct error ignored;

	tree->marking = tree_find(tree, path) != NULL;
	resolve(tree, path, false, &node, &ignored);
	tree->marking = false;
	return node;
}

char *tree_path(const struct node *node)
{
	size_t length = 0;

	for (const struct node *at = node; at != at->parent; at = at->parent)
		length += 1 + at->name_length;

	char *path = memset(xcalloc(MAX(length, 1) + 1, 1), '/', MAX(length, 1));
	for (const struct node *at = node; at != at->parent; at = at->parent) {
		length -= 1 + at->name_length;
		memcpy(path + length + 1, at->name, at->name_length);
	}
	return path;
}

struct listing {
	struct node **nodes;
	size_t count;
};

static void list_child(const void *slot, VISIT order, void *context)
{
	struct node *node = *(struct node *const *)slot;
	struct listing *listing = context;

	if ((order != postorder && order != leaf) || !visit(node))
		return;
	/* The guest's overlayfs would take this device for a whiteout. */
	if (!S_ISCHR(node->inode->mode) || node->inode->device != 0)
		listing->nodes[listing->count++] = node;
}

struct node **tree_list(struct tree *tree, size_t *count)
{
	struct listing listing = { xcalloc(tree->entries + 1, sizeof(struct node *)), 1 };

	listing.nodes[0] = tree->root;
	for (size_t i = 0; i < listing.count; i++) {
		struct node *node = listing.nodes[i];

		node->first_child = listing.count;
		twalk_r(node->children, list_child, &listing);
		node->child_count = listing.count - node->first_child;
	}
	*count = listing.count;
	return listing.nodes;
}

const char *tree_only_folder(struct tree *tree)
{
	size_t count;
	autofree struct node **nodes = tree_list(tree, &count);

	return tree->root->child_count == 1 && S_ISDIR(nodes[1]->inode->mode) ? nodes[1]->name
									      : NULL;
}
