#include "images/pack/keep.h"

#include <libgen.h>

#include "common/strv.h"
#include "images/pack/limit.h"
#include "images/pack/needs.h"

#define CACHE "/etc/ld.so.cache"
#define MUSL_PATH "/etc/ld-musl-x86_64.path"
#define GLIBC_FOLDERS \
	"/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib"
#define MUSL_FOLDERS "/lib:/usr/local/lib:/usr/lib"

/* A file whose needs are still to be found. */
struct wanted {
	struct node *node;
	char *path;      /* as the loader will spell it, which is what $ORIGIN comes from */
	char *inherited; /* the RPATHs of those that led to it */
	bool runs;       /* so a script needs its interpreter */
};

struct keeper {
	struct pack *pack;
	char **env;
	struct buf cache, musl_path;
	bool musl;
	struct buf queue;    /* of struct wanted */
	json_object *loaded; /* the names of the libraries that were found */
};

static void wanted_free(struct wanted *wanted)
{
	free(wanted->path);
	free(wanted->inherited);
}

static bool pop(struct keeper *keeper, struct wanted *out)
{
	if (keeper->queue.length == 0)
		return false;
	memcpy(out, keeper->queue.data, sizeof *out);
	buf_drop(&keeper->queue, sizeof *out);
	return true;
}

static void keeper_free(struct keeper *keeper)
{
	for (struct wanted wanted; pop(keeper, &wanted);)
		wanted_free(&wanted);
	buf_free(&keeper->queue);
	buf_free(&keeper->cache);
	buf_free(&keeper->musl_path);
	strv_free(&keeper->env);
	json_free(&keeper->loaded);
}

static void enqueue(struct keeper *keeper, struct node *node, const char *path,
		    const char *inherited, bool runs)
{
	if (!S_ISREG(node->inode->mode) || node->mark == MARK_READ)
		return;
	node->mark = MARK_READ;

	struct wanted wanted = { node, path ? xstrdup(path) : tree_path(node), xstrdup(inherited),
				 runs };
	buf_add(&keeper->queue, &wanted, sizeof wanted);
}

static int want_program(struct keeper *keeper, const char *path, struct error *err)
{
	struct node *node = tree_mark(&keeper->pack->tree, path);

	if (!node || !S_ISREG(node->inode->mode))
		return error_set(err, EINVAL, "%s is not a file in the image", path);
	enqueue(keeper, node, NULL, "", true);
	return 0;
}

/* A loader passes over a library for another machine. */
static bool is_usable(const struct keeper *keeper, const char *path, bool library)
{
	const struct inode *inode = tree_find(&keeper->pack->tree, path);
	CLEANUP(needs_free) struct needs needs = { 0 };
	struct error ignored;

	return inode && S_ISREG(inode->mode) &&
	       (!library || needs_read(keeper->pack, inode, &needs, &ignored) < 0 || needs.is_elf);
}

static char *search(const struct keeper *keeper, const char *folders, const char *name,
		    bool library)
{
	autofree char *copy = xstrdup(folders ?: "");

	for (char *rest = copy, *folder; (folder = strsep(&rest, ":;\n"));) {
		autofree char *path = xasprintf("%s/%s", folder, name);

		if (*folder == '/' && is_usable(keeper, path, library))
			return take(path);
	}
	return NULL;
}

static char *expand_origin(const char *folders, const char *path)
{
	autofree char *copy = xstrdup(path);
	const char *origin = dirname(copy);
	struct buf out = { 0 };

	for (const char *at = folders ?: "", *rest; *at && out.length < LIMIT_SEARCH_PATH;) {
		if ((rest = after_prefix(at, "$ORIGIN") ?: after_prefix(at, "${ORIGIN}")))
			buf_add_text(&out, origin);
		else
			buf_add(&out, at, 1);
		at = rest ?: at + 1;
	}
	return buf_take_text(&out);
}

static char *search_system(struct keeper *keeper, const char *name)
{
	if (keeper->musl) {
		tree_mark(&keeper->pack->tree, MUSL_PATH);
		return search(keeper,
			      keeper->musl_path.length ? buf_text(&keeper->musl_path)
						       : MUSL_FOLDERS,
			      name, true);
	}

	const char *cached = needs_look_up(&keeper->cache, name);
	autofree char *usual = search(keeper, GLIBC_FOLDERS, name, true);

	if (!cached || !is_usable(keeper, cached, true) || (usual && streq(cached, usual)))
		return take(usual);
	tree_mark(&keeper->pack->tree, CACHE);
	return xstrdup(cached);
}

/* In the order of ld.so(8). musl takes RUNPATH for RPATH, and looks in LD_LIBRARY_PATH first. */
static int want_libraries(struct keeper *keeper, const struct wanted *by, const struct needs *needs,
			  struct error *err)
{
	bool own_only = needs->runpath && !keeper->musl;
	const char *variable = strv_get_env(keeper->env, "LD_LIBRARY_PATH");
	autofree char *own = expand_origin(needs->runpath ?: needs->rpath, by->path);
	autofree char *rpath =
		xasprintf("%s:%.*s", own_only ? "" : own, (int)LIMIT_SEARCH_PATH, by->inherited);

	STRV_FOREACH(name, needs->libraries) {
		autofree char *path = strchr(*name, '/') ? expand_origin(*name, by->path) : NULL;
		path = path ?: search(keeper, own_only || keeper->musl ? NULL : rpath, *name, true)
			    ?: search(keeper, variable, *name, true)
			    ?: search(keeper, own_only ? own : rpath, *name, true)
			    ?: search_system(keeper, *name);

		struct node *node = path ? tree_mark(&keeper->pack->tree, path) : NULL;
		/* A plugin may count on what its program has loaded. */
		if (!node && json_get(keeper->loaded, *name))
			continue;
		/* musl's loader is its C library too, by any of the usual names. */
		if (!node && keeper->musl &&
		    (streq(*name, "libc.so") || after_prefix(*name, "libc.musl")))
			continue;
		if (!node) {
			error_set(err, EINVAL, "it loads %s, which is not in the image", *name);
			return error_hint(
				err,
				"install it, or name its folder in LD_LIBRARY_PATH under \"env\"");
		}
		json_set_bool(keeper->loaded, *name, true);
		enqueue(keeper, node, path, rpath, false);
	}
	return 0;
}

static int want_needs(struct keeper *keeper, const struct wanted *wanted, struct error *err)
{
	CLEANUP(needs_free) struct needs needs = { 0 };

	if (needs_read(keeper->pack, wanted->node->inode, &needs, err) < 0)
		return -err->code;
	if (!needs.interpreter || (!needs.is_elf && !wanted->runs))
		return want_libraries(keeper, wanted, &needs, err);
	if (want_program(keeper, needs.interpreter, err) < 0)
		return error_wrap(err, "its interpreter");
	keeper->musl |= strstr(needs.interpreter, "ld-musl") != NULL;
	if (needs.argument && streq(strrchr(needs.interpreter, '/') ?: "", "/env")) {
		autofree char *found =
			search(keeper, strv_get_env(keeper->env, "PATH") ?: IMAGE_USUAL_PATH,
			       needs.argument, false);

		return want_program(keeper, found ?: needs.argument, err) < 0
			       ? error_wrap(err, "its interpreter")
			       : 0;
	}
	return want_libraries(keeper, wanted, &needs, err);
}

static int drain(struct keeper *keeper, struct error *err)
{
	for (struct wanted next; pop(keeper, &next);) {
		CLEANUP(wanted_free) struct wanted wanted = next;

		if (want_needs(keeper, &wanted, err) < 0)
			return error_wrap(err, "%s", wanted.path);
	}
	return 0;
}

/* Keeps all that is beneath a path, and the files that links there lead to. */
static int want_path(struct keeper *keeper, struct node **nodes, const char *path,
		     struct error *err)
{
	struct tree *tree = &keeper->pack->tree;
	struct node *top = tree_mark(tree, path), *node;
	autobuf struct buf pending = { 0 };

	if (!top)
		return error_set(err, EINVAL, "%s is not in the image", path);
	for (buf_add(&pending, &top, sizeof(void *)); pending.length;
	     buf_drop(&pending, sizeof(void *))) {
		node = *(struct node **)pending.data;
		node->mark = MAX(node->mark, MARK_KEPT);
		buf_add(&pending, nodes + node->first_child, node->child_count * sizeof(void *));
		if (S_ISLNK(node->inode->mode)) {
			autofree char *link = tree_path(node);
			struct node *target = tree_mark(tree, link);

			if (target)
				enqueue(keeper, target, NULL, "", false);
		}
		enqueue(keeper, node, NULL, "", node == top);
	}
	return drain(keeper, err);
}

static int read_setting(const struct keeper *keeper, const char *path, struct buf *out,
			struct error *err)
{
	const struct inode *inode = tree_find(&keeper->pack->tree, path);

	if (!inode || !S_ISREG(inode->mode) || inode->content.size > LIMIT_DOCUMENT)
		return 0;
	if (pack_read(keeper->pack, &inode->content, 0, buf_reserve(out, inode->content.size),
		      inode->content.size) < 0)
		return error_sys(err, "cannot read %s", path);
	buf_commit(out, inode->content.size);
	return 0;
}

static int copy_kept(struct pack *pack, struct node **nodes, size_t count, struct error *err)
{
	autofree char *data = xcalloc(1, CONTENT_CHUNK);

	if (pack_begin_layer(pack, err) < 0)
		return -err->code;
	for (size_t i = 1; i < count; i++) {
		struct inode *inode = nodes[i]->inode;
		const struct content old = inode->content;

		if (!nodes[i]->mark)
			nodes[i]->inode = NULL;
		/* Another name of the same file may have been copied already. */
		if (!nodes[i]->mark || !S_ISREG(inode->mode) || old.layer == pack->layer_count)
			continue;
		if (pack_begin_file(pack, old.size, err) < 0)
			return -err->code;
		for (uint64_t offset = 0; offset < old.size; offset += CONTENT_CHUNK) {
			size_t size = MIN(CONTENT_CHUNK, old.size - offset);

			if (old.chunks && old.chunks[offset / CONTENT_CHUNK] == CONTENT_HOLE)
				continue;
			if (pack_read(pack, &old, offset, data, size) < 0)
				return error_sys(err, "cannot read the image");
			if (pack_write(pack, offset, data, size, err) < 0)
				return -err->code;
		}
		if (pack_end_file(pack, &inode->content, err) < 0)
			return -err->code;
	}
	return pack_end_layer(pack, err);
}

int keep_apply(struct pack *pack, json_object *keep, json_object *config, struct error *err)
{
	CLEANUP(keeper_free)
	struct keeper keeper = { pack, json_get_strv(config, "Env"),
				 .loaded = json_object_new_object() };
	size_t count;
	autofree struct node **nodes = tree_list(&pack->tree, &count);

	if (read_setting(&keeper, CACHE, &keeper.cache, err) < 0 ||
	    read_setting(&keeper, MUSL_PATH, &keeper.musl_path, err) < 0 ||
	    want_program(&keeper, json_get_string(keep, "program", ""), err) < 0 ||
	    drain(&keeper, err) < 0)
		return error_wrap(err, "keep");
	JSON_FOREACH(path, json_get(keep, "paths"))
		if (want_path(&keeper, nodes, json_object_get_string(path.value), err) < 0)
			return error_wrap(err, "keep");
	/* Init looks the user up there. */
	if (json_get(config, "User")) {
		tree_mark(&pack->tree, "/etc/passwd");
		tree_mark(&pack->tree, "/etc/group");
	}
	tree_mark(&pack->tree, json_get_string(config, "WorkingDir", "/"));
	return copy_kept(pack, nodes, count, err);
}
