#include "runtime/broker/node.h"

#include <search.h>
#include <sys/sysmacros.h>

#include "images/guest/init/relay_wire.h"
#include "runtime/broker/slots.h"

#define NAME_BUDGET (160 * MIB)
#define NAME_OVERHEAD (sizeof(struct name) + 48) /* with the tree's and the allocator's bytes */
#define MAX_ABSENT 65536

/* The guest chooses the keys, so these are balanced trees and not hash tables. */
static void *by_identity, *by_name;
static struct slots nodes;
static size_t name_bytes, absent_count;

static int compare_identities(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct identity));
}

static int compare_names(const void *left, const void *right)
{
	const struct name *a = left, *b = right;

	if (a->folder != b->folder)
		return a->folder->id < b->folder->id ? -1 : 1;
	return strcmp(a->text, b->text);
}

struct identity node_identity(const struct statx *status)
{
	const struct statx_timestamp *birth = &status->stx_btime;

	return (struct identity){
		.device = makedev(status->stx_dev_major, status->stx_dev_minor),
		.inode = status->stx_ino,
		.birth = status->stx_mask & STATX_BTIME
				 ? (uint64_t)birth->tv_sec << 30 | birth->tv_nsec
				 : 0,
		.type = status->stx_mode & S_IFMT,
	};
}

bool node_is(const struct node *node, const struct statx *status)
{
	struct identity identity = node_identity(status);

	return compare_identities(&node->identity, &identity) == 0;
}

struct node *node_get(uint64_t id)
{
	return slots_get(&nodes, id);
}

uint32_t node_last_id(void)
{
	return nodes.last;
}

bool node_tables_tight(void)
{
	return nodes.used > RELAY_MAX_NODES / 8 * 7 || name_bytes > NAME_BUDGET / 8 * 7;
}

struct node *node_find(const struct statx *status)
{
	struct identity identity = node_identity(status);
	struct identity **found = tfind(&identity, &by_identity, compare_identities);

	return found ? container_of(*found, struct node, identity) : NULL;
}

struct node *node_new(const struct statx *status)
{
	if (nodes.used == RELAY_MAX_NODES)
		return NULL;

	struct node *node = xcalloc(1, sizeof *node);
	node->identity = node_identity(status);
	if (!tsearch(&node->identity, &by_identity, compare_identities)) {
		free(node);
		return NULL;
	}
	node->id = slots_add(&nodes, node);
	return node;
}

struct node *node_revive(uint32_t id, mode_t type)
{
	struct node *node = xcalloc(1, sizeof *node);

	node->id = id;
	node->identity.type = type;
	slots_add_at(&nodes, id, node);
	return node;
}

bool node_bind(struct node *node, const struct statx *status)
{
	const struct identity identity = node_identity(status);

	if (node->identity.inode || identity.type != node->identity.type || node_find(status))
		return node_is(node, status);
	node->identity = identity;
	return tsearch(&node->identity, &by_identity, compare_identities) != NULL;
}

void node_retire(struct node *node)
{
	struct identity **found = tfind(&node->identity, &by_identity, compare_identities);

	if (found && *found == &node->identity)
		tdelete(&node->identity, &by_identity, compare_identities);
}

static void drop_names(struct node *node)
{
	for (struct name *name = LIST_FIRST(&node->names), *next; name; name = next) {
		next = LIST_NEXT(name, of_node);
		node_drop_name(name);
	}
}

void node_free(struct node *node)
{
	drop_names(node);
	for (struct name *name = LIST_FIRST(&node->entries), *next; name; name = next) {
		next = LIST_NEXT(name, in_folder);
		node_drop_name(name);
	}
	node_retire(node);
	slots_remove(&nodes, node->id);
	free(node);
}

struct name *node_find_name(struct node *folder, const char *text)
{
	struct name **found = tfind(&(struct name){ folder, text }, &by_name, compare_names);

	return found ? *found : NULL;
}

static void detach(struct name *name)
{
	if (name->node)
		LIST_REMOVE(name, of_node);
	else
		absent_count--;
}

void node_drop_name(struct name *name)
{
	if (!name)
		return;
	detach(name);
	LIST_REMOVE(name, in_folder);
	tdelete(name, &by_name, compare_names);
	name_bytes -= strlen(name->text) + NAME_OVERHEAD;
	free(name);
}

static struct name *new_name(struct node *folder, const char *text)
{
	size_t length = strlen(text);

	if (name_bytes + length + NAME_OVERHEAD > NAME_BUDGET)
		return NULL;

	struct name *name = xcalloc(1, sizeof *name + length + 1);
	name->folder = folder;
	name->text = memcpy(name->storage, text, length + 1);
	if (!tsearch(name, &by_name, compare_names)) {
		free(name);
		return NULL;
	}
	LIST_INSERT_HEAD(&folder->entries, name, in_folder);
	name_bytes += length + NAME_OVERHEAD;
	return name;
}

struct name *node_set_name(struct node *folder, const char *text, struct node *node)
{
	struct name *name = node_find_name(folder, text);

	if (!node && absent_count == MAX_ABSENT && (!name || name->node)) {
		node_drop_name(name);
		return NULL;
	}
	if (name)
		detach(name);
	else
		name = new_name(folder, text);
	if (!name)
		return NULL;

	name->node = node;
	if (!node) {
		absent_count++;
		return name;
	}
	if (S_ISDIR(node->identity.type))
		drop_names(node);
	LIST_INSERT_HEAD(&node->names, name, of_node);
	return name;
}

/* Puts a name in front of the path that runs from `*start` to the end of the buffer. */
static bool prepend(char path[PATH_MAX], size_t *start, const char *text)
{
	size_t size = strlen(text) + 1;

	if (size > *start)
		return false;
	memcpy(path + *start - size, text, size);
	if (*start < PATH_MAX)
		path[*start - 1] = '/';
	*start -= size;
	return true;
}

/* Names may be out of date and so form a loop, which the limit on length ends. */
int node_path(const struct node *folder, const char *text, char path[PATH_MAX])
{
	size_t start = PATH_MAX;

	if (text && !prepend(path, &start, text))
		return -ENAMETOOLONG;
	while (folder->id != FUSE_ROOT_ID) {
		const struct name *name = LIST_FIRST(&folder->names);

		if (!name)
			return -ESTALE;
		if (!prepend(path, &start, name->text))
			return -ENAMETOOLONG;
		folder = name->folder;
	}
	if (start == PATH_MAX)
		prepend(path, &start, ".");
	memmove(path, path + start, PATH_MAX - start);
	return 0;
}
