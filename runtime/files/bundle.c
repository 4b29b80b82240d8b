#include "runtime/files/bundle.h"

#include <git2/sys/repository.h>

#include "common/text.h"
#include "runtime/files/git.h"
#include "runtime/files/refs.h"

#define OBJECTS ".git/objects"
#define MAX_TAG_CHAIN 16

/* The process ends after one bundle, so what libgit2 made for the whole of it is not freed. */
struct bundle {
	git_odb *old; /* the snapshot's objects, which the user has */
	git_repository *all;
	git_packbuilder *pack;
	git_revwalk *walk;
	struct buf needs; /* git_oid: old commits that the new ones build on */
	struct buf lines; /* the refs, as the header lists them */
};

/* Loose objects and packs. Above all not info/alternates, which names other folders. */
static bool holds_objects(const struct item *item)
{
	const char *name = after_prefix(item->parent->path, OBJECTS "/");

	return name && (streq(name, "pack") ||
			(strlen(name) == 2 && strspn(name, "0123456789abcdef") == 2));
}

static int copy_objects(const struct tree *tree, bool guest, const char *folder, struct error *err)
{
	autoclose int root = file_make_folder(AT_FDCWD, folder, 0700, err);

	if (root < 0)
		return root;
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		const struct node *node = guest ? &item->guest : &item->original;

		if (!S_ISREG(node->mode) || (guest && node->snapshot) || !holds_objects(item) ||
		    streq(tree_name(item), "multi-pack-index"))
			continue;
		autoclose int dir = file_make_folder(root, tree_name(item->parent), 0700, err);
		if (dir < 0 || node_create(node, dir, tree_name(item), err) < 0)
			return error_wrap(err, "cannot copy the git objects");
	}
	return 0;
}

static int add_backends(git_odb *odb, const char *folder, int priority)
{
	git_odb_backend *packed, *loose;

	if (git_odb_backend_pack(&packed, folder) < 0 ||
	    git_odb_add_backend(odb, packed, priority) < 0 ||
	    git_odb_backend_loose(&loose, folder, -1, 0, 0, 0) < 0)
		return -1;
	return git_odb_add_backend(odb, loose, priority);
}

static int is_old(const git_oid *id, void *context)
{
	const struct bundle *bundle = context;

	return git_odb_exists_ext(bundle->old, id, GIT_ODB_LOOKUP_NO_REFRESH) == 1;
}

static int open_objects(struct bundle *bundle, const struct tree *tree, const char *scratch,
			struct error *err)
{
	autofree char *old = xasprintf("%s/old", scratch), *new = xasprintf("%s/new", scratch);
	git_config *no_config;
	git_odb *all;

	if (copy_objects(tree, false, old, err) < 0 || copy_objects(tree, true, new, err) < 0)
		return -err->code;
	if (git_odb_new(&bundle->old) < 0 || add_backends(bundle->old, old, 1) < 0 ||
	    git_odb_new(&all) < 0 || add_backends(all, old, 2) < 0 ||
	    add_backends(all, new, 1) < 0 || git_repository_wrap_odb(&bundle->all, all) < 0 ||
	    git_config_new(&no_config) < 0 ||
	    git_repository_set_config(bundle->all, no_config) < 0 ||
	    git_packbuilder_new(&bundle->pack, bundle->all) < 0 ||
	    git_revwalk_new(&bundle->walk, bundle->all) < 0 ||
	    git_revwalk_sorting(bundle->walk, GIT_SORT_TOPOLOGICAL | GIT_SORT_REVERSE) < 0 ||
	    git_revwalk_add_hide_cb(bundle->walk, is_old, bundle) < 0)
		return git_failed(err, "cannot open the git objects");
	return 0;
}

static void free_object(git_object **object)
{
	git_object_free(*object);
}

#define autoobject CLEANUP(free_object)

/*
 * Adds a tree, less what `before`, the parent commit's tree at the same path, has under the same
 * names. Parents are added first, so a tree that is already in the pack is complete.
 */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it. */
static int add_tree(struct bundle *bundle, const git_oid *id, const git_oid *before, int depth)
{
	autoobject git_object *tree = NULL, *old = NULL;
	size_t count = git_packbuilder_object_count(bundle->pack);

	if (depth > PARCEL_MAX_DEPTH)
		return git_error_set_str(GIT_ERROR_TREE, "a tree is nested too deeply"), -1;
	if (git_packbuilder_insert(bundle->pack, id, NULL) < 0)
		return -1;
	if (git_packbuilder_object_count(bundle->pack) == count)
		return 0;
	if (git_object_lookup(&tree, bundle->all, id, GIT_OBJECT_TREE) < 0 ||
	    (before && git_object_lookup(&old, bundle->all, before, GIT_OBJECT_TREE) < 0))
		return -1;
	for (size_t i = 0; i < git_tree_entrycount((git_tree *)tree); i++) {
		const git_tree_entry *entry = git_tree_entry_byindex((git_tree *)tree, i);
		const char *name = git_tree_entry_name(entry);
		const git_tree_entry *was =
			old ? git_tree_entry_byname((git_tree *)old, name) : NULL;
		git_object_t type = git_tree_entry_type(entry);
		const git_oid *child = git_tree_entry_id(entry), *old_child = NULL;

		if (was && git_tree_entry_type(was) == type)
			old_child = git_tree_entry_id(was);
		if (type == GIT_OBJECT_COMMIT || (old_child && git_oid_equal(old_child, child)))
			continue;
		if ((type == GIT_OBJECT_TREE
			     ? add_tree(bundle, child, old_child, depth + 1)
			     : git_packbuilder_insert(bundle->pack, child, name)) < 0)
			return -1;
	}
	return 0;
}

static int add_commit(struct bundle *bundle, const git_oid *id)
{
	autoobject git_object *object = NULL, *parent = NULL;

	if (git_object_lookup(&object, bundle->all, id, GIT_OBJECT_COMMIT) < 0 ||
	    git_packbuilder_insert(bundle->pack, id, NULL) < 0)
		return -1;

	const git_commit *commit = (git_commit *)object;
	for (unsigned i = 0; i < git_commit_parentcount(commit); i++) {
		const git_oid *parent_id = git_commit_parent_id(commit, i);

		if (is_old(parent_id, bundle))
			buf_add(&bundle->needs, parent_id, sizeof *parent_id);
		if (i == 0 &&
		    git_object_lookup(&parent, bundle->all, parent_id, GIT_OBJECT_COMMIT) < 0)
			return -1;
	}
	return add_tree(bundle, git_commit_tree_id(commit),
			parent ? git_commit_tree_id((git_commit *)parent) : NULL, 0);
}

static int add_tip(struct bundle *bundle, git_oid id)
{
	for (int chain = 0; chain < MAX_TAG_CHAIN; chain++) {
		autoobject git_object *object = NULL;

		if (git_object_lookup(&object, bundle->all, &id, GIT_OBJECT_ANY) < 0)
			return -1;

		git_object_t type = git_object_type(object);
		if (type == GIT_OBJECT_TREE)
			return add_tree(bundle, &id, NULL, 0);
		if (type == GIT_OBJECT_COMMIT && !is_old(&id, bundle))
			return git_revwalk_push(bundle->walk, &id);
		if (type == GIT_OBJECT_COMMIT) {
			buf_add(&bundle->needs, &id, sizeof id);
			return 0;
		}
		if (git_packbuilder_insert(bundle->pack, &id, NULL) < 0)
			return -1;
		if (type == GIT_OBJECT_BLOB)
			return 0;
		id = *git_tag_target_id((git_tag *)object);
	}
	return git_error_set_str(GIT_ERROR_TAG, "too many tags point at each other"), -1;
}

static int add_refs(struct bundle *bundle, const struct buf *changed, struct bundle_counts *counts,
		    struct error *err)
{
	const struct ref *refs = (const void *)changed->data;
	git_oid id;
	int result;

	for (size_t i = 0; i < changed->length / sizeof *refs; i++) {
		autofree char *shown = text_escape(refs[i].name);
		int valid = 0;

		if (strlen(refs[i].id) != GIT_OID_HEXSZ)
			return error_set(err, ENOTSUP, "only SHA-1 repositories can be bundled");
		/* git prints the names that it fetches. */
		if (git_reference_name_is_valid(&valid, refs[i].name) < 0 || !valid ||
		    !streq(shown, refs[i].name))
			continue;
		if (git_oid_fromstr(&id, refs[i].id) < 0 || add_tip(bundle, id) < 0)
			return git_failed(err, shown);
		buf_printf(&bundle->lines, "%s %s\n", refs[i].id, refs[i].name);
		counts->refs++;
	}
	while ((result = git_revwalk_next(&id, bundle->walk)) == 0 &&
	       (result = add_commit(bundle, &id)) == 0)
		counts->commits++;
	return result == GIT_ITEROVER ? 0 : git_failed(err, "cannot read the sandbox's commits");
}

static int compare_ids(const void *a, const void *b)
{
	return git_oid_cmp(a, b);
}

static int write_piece(void *data, size_t size, void *out)
{
	return fwrite(data, 1, size, out) == size ? 0 : -1;
}

static int write_bundle(struct bundle *bundle, FILE *out, struct error *err)
{
	git_oid *needs = (void *)buf_text(&bundle->needs);
	size_t count = bundle->needs.length / sizeof *needs;

	qsort(needs, count, sizeof *needs, compare_ids);
	fputs("# v2 git bundle\n", out);
	for (size_t i = 0; i < count; i++)
		if (i == 0 || !git_oid_equal(&needs[i - 1], &needs[i]))
			fprintf(out, "-%s\n", git_oid_tostr_s(&needs[i]));
	fprintf(out, "%s\n", buf_text(&bundle->lines));
	if (git_packbuilder_foreach(bundle->pack, write_piece, out) != 0)
		return git_failed(err, "cannot write the bundle");
	return 0;
}

int bundle_write(const struct tree *tree, const char *scratch, FILE *out,
		 struct bundle_counts *counts, struct error *err)
{
	autobuf struct buf changed = { 0 };
	struct bundle bundle = { 0 };
	int result = refs_changed(tree, &changed, err);

	if (result == 0 && changed.length)
		result = open_objects(&bundle, tree, scratch, err)
				 ?: add_refs(&bundle, &changed, counts, err);
	if (result == 0 && counts->refs == 0) {
		error_set(err, ENOENT, "the sandbox has no new commits, branches or tags");
		result =
			error_hint(err, "only the .git folder at the top of the workspace is read");
	}
	if (result == 0)
		result = write_bundle(&bundle, out, err);
	buf_free(&bundle.needs);
	buf_free(&bundle.lines);
	return result;
}
