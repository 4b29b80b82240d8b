#include "runtime/files/review.h"

#include "common/strv.h"
#include "common/text.h"
#include "runtime/files/ignore.h"
#include "runtime/files/refs.h"

enum {
	HEAD = 1,
	OBJECTS = 2,
	REFS = 4
};

/* What git reads in a repository. Those with marks make it take a folder for one. */
static const struct part {
	const char *name;
	unsigned marks;
} parts[] = {
	{ "HEAD", HEAD },  { "objects", OBJECTS },
	{ "refs", REFS },  { "commondir", OBJECTS | REFS },
	{ "config" },      { "config.worktree" },
	{ "hooks" },       { "info" },
	{ "packed-refs" },
};

static const struct part *find_part(const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		if (strcasecmp(name, parts[i].name) == 0)
			return &parts[i];
	return NULL;
}

static unsigned marks_of(const struct part *part, mode_t mode)
{
	return !part || !mode || (part->marks == HEAD && S_ISDIR(mode)) ? 0 : part->marks;
}

bool review_is_repository(unsigned marks)
{
	return marks == (HEAD | OBJECTS | REFS);
}

unsigned review_host_marks(const struct item *item, int project)
{
	autoclose int folder = parcel_open(project, item->path, O_PATH | O_DIRECTORY);
	unsigned marks = item->marks;
	struct stat status;

	for (const struct part *part = parts; folder >= 0 && part->marks; part++)
		if (fstatat(folder, part->name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			marks |= marks_of(part, status.st_mode);
	return marks;
}

const char *review_reason(enum withheld withheld)
{
	static const char *const reasons[] = {
		[WITHHELD_GIT] = "git's own files",
		[WITHHELD_BARE] = "part of a bare git repository",
		[WITHHELD_HOLDER] = "the folder holds a git repository",
		[WITHHELD_SETID] = "its setuid or setgid bit",
		[WITHHELD_LINK] = "a link that may lead out of the project or into .git",
		[WITHHELD_SPECIAL] = "a device, socket or FIFO",
	};

	return reasons[withheld];
}

static bool is_folder_or_nothing(const struct node *node)
{
	return !node->mode || S_ISDIR(node->mode);
}

bool review_counts(const struct item *item)
{
	return item->changed && !(item->holds_changes && is_folder_or_nothing(&item->base) &&
				  is_folder_or_nothing(&item->guest));
}

bool review_drops_setid(const struct item *item)
{
	return S_ISREG(item->guest.mode) && item->guest.mode & (S_ISUID | S_ISGID);
}

static char *read_link(const void *tree, unsigned view, const char *path)
{
	const struct item *item = tree_find(tree, path);

	return item ? node_link(view ? &item->base : &item->guest) : NULL;
}

static enum withheld judge_place(const struct item *item)
{
	const char *name = tree_name(item);

	if (item->parent->withheld == WITHHELD_GIT || parcel_is_git_name(name, strlen(name)))
		return WITHHELD_GIT;
	if (item->parent->withheld == WITHHELD_BARE)
		return WITHHELD_BARE;
	/* At the top, withholding the whole folder would withhold the whole project. */
	if (review_is_repository(item->marks) ||
	    (review_is_repository(item->parent->marks) && find_part(name)))
		return WITHHELD_BARE;
	return WITHHELD_NOT;
}

static int judge(const struct tree *tree, struct item *item, struct error *err)
{
	const struct parcel_views views = { read_link, tree, 2 };
	int same = node_same(&item->base, &item->guest, err);

	if (same < 0)
		return same;

	bool gains_setid = review_drops_setid(item) &&
			   item->guest.mode & ~item->base.mode & (S_ISUID | S_ISGID);
	item->changed = !same || gains_setid;
	item->withheld = judge_place(item);
	if (!item->changed || item->withheld)
		return 0;

	autofree char *target = node_link(&item->guest);
	if (same)
		item->withheld = WITHHELD_SETID;
	else if (S_ISFIFO(item->guest.mode))
		item->withheld = WITHHELD_SPECIAL;
	else if (target && !parcel_link_stays(item->path, target, &views))
		item->withheld = WITHHELD_LINK;
	return 0;
}

static int load_rules(const struct tree *tree, const char *folder, const char *name,
		      struct buf *rules, struct error *err)
{
	autofree char *path = xasprintf("%s%s%s", folder, *folder ? "/" : "", name);
	const struct item *file = tree_find(tree, path);
	autobuf struct buf text = { 0 };

	if (!file || !S_ISREG(file->original.mode))
		return 0;
	if (node_load_text(&file->original, &text, err) < 0)
		return -err->code;
	ignore_parse(buf_text(&text), rules);
	return 0;
}

/* `rules` has an element for each item. The nearest folder whose rules speak of it decides. */
static bool is_ignored(const struct tree *tree, const struct item *item, const struct buf *rules)
{
	enum ignore_verdict verdict = IGNORE_UNDECIDED;

	/* A folder cannot go unless all in it goes. */
	if (item->parent->ignored || !S_ISDIR(item->parent->guest.mode))
		return item->parent->ignored;
	for (const struct item *up = item->parent; up && !verdict; up = up->parent)
		if (rules[up - tree->items].length)
			verdict = ignore_match(&rules[up - tree->items],
					       item->path + strlen(up->path) + (up->parent ? 1 : 0),
					       S_ISDIR(item->guest.mode ?: item->base.mode));
	return verdict == IGNORE_YES;
}

static int mark_ignored(struct tree *tree, struct error *err)
{
	autofree struct buf *rules = xcalloc(tree->count, sizeof *rules);
	int result = load_rules(tree, "", ".git/info/exclude", rules, err);

	for (size_t i = 0; i < tree->count && result == 0; i++) {
		struct item *item = &tree->items[i];

		if (item->parent && (item->changed || item->holds_changes))
			item->ignored = is_ignored(tree, item, rules);
		if (item->holds_changes && !item->ignored)
			result = load_rules(tree, item->path, ".gitignore", &rules[i], err);
	}
	for (size_t i = 0; i < tree->count; i++)
		buf_free(&rules[i]);
	return result;
}

int review_classify(struct tree *tree, struct error *err)
{
	/* The versions count together, or a repository could be planted over several applies. */
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		const struct part *part = find_part(tree_name(item));

		item->parent->marks |=
			marks_of(part, item->base.mode) | marks_of(part, item->guest.mode);
	}
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++)
		if (judge(tree, item, err) < 0)
			return -err->code;
	for (struct item *item = tree_end(tree) - 1; item > tree->items; item--) {
		struct item *folder = item->parent;

		folder->holds_changes |= item->changed || item->holds_changes;
		if (item->changed && item->withheld && !folder->withheld &&
		    !S_ISDIR(folder->guest.mode))
			folder->withheld = WITHHELD_HOLDER;
	}
	return mark_ignored(tree, err);
}

static int choose(struct tree *tree, const char *path, struct error *err)
{
	autofree char *copy = xstrdup(path);
	autobuf struct buf plain = { 0 };

	for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
		if (*name && !streq(name, "."))
			buf_printf(&plain, "%s%s", plain.length ? "/" : "", name);

	struct item *item = *path && *path != '/' ? tree_find(tree, buf_text(&plain)) : NULL;
	if (!item) {
		error_set(err, ENOENT, "the workspace has no \"%s\"", path);
		return error_hint(err,
				  "give a path relative to the project folder, as diff lists it");
	}
	item->chosen = true;
	return 0;
}

int review_select(struct tree *tree, char *const *paths, bool all, struct error *err)
{
	bool has_paths = strv_length(paths) > 0;

	tree->items->chosen = !has_paths;
	STRV_FOREACH(path, paths)
		if (choose(tree, *path, err) < 0)
			return -err->code;
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		item->chosen |= item->parent->chosen;
		item->selected = item->chosen && review_counts(item) && !item->withheld &&
				 (all || has_paths || !item->ignored);
	}
	/* A folder comes with the first thing in it, and goes with the last. */
	for (struct item *item = tree_end(tree) - 1; item > tree->items; item--) {
		if (item->changed && item->occupied)
			item->selected = S_ISDIR(item->guest.mode);
		else if (item->changed && item->holds_changes && !item->guest.mode)
			item->selected = !item->withheld;
		item->parent->occupied |=
			(item->selected ? item->guest.mode : item->base.mode) != 0;
	}
	return 0;
}

int review_digest(const struct tree *tree, struct digest *out, struct error *err)
{
	EVP_MD_CTX *hash = node_hash_begin();
	uint8_t bytes[NODE_HASH_SIZE];
	int result = 0;

	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		const struct node *node = &item->guest;
		const uint64_t head[] = { (node->mode & S_IFMT) | node_permissions(node),
					  node->size };

		if (item->withheld == WITHHELD_GIT)
			continue;
		result = node_same(&item->original, node, err);
		if (result == 0) {
			EVP_DigestUpdate(hash, item->path, strlen(item->path) + 1);
			EVP_DigestUpdate(hash, head, sizeof head);
			result = node_copy(node, NULL, hash, err);
		}
		if (result < 0)
			break;
	}
	node_hash_end(hash, bytes);
	text_to_hex(bytes, sizeof bytes, stpcpy(out->text, "sha256:"));
	return MIN(result, 0);
}

int review_tally(const struct tree *tree, bool skip_selected, json_object *result,
		 struct error *err)
{
	int64_t changes = 0, ignored = 0, withheld = 0, repository = 0;
	autobuf struct buf refs = { 0 };

	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		if (!review_counts(item) || (skip_selected && item->selected))
			continue;
		if (parcel_within(item->path, ".git"))
			repository++;
		else if (item->ignored)
			ignored++;
		else if (item->withheld)
			withheld++;
		else
			changes++;
	}

	/* Refs that cannot be counted may hold work, and must not bar the other changes. */
	bool unknown = repository && refs_changed(tree, &refs, err) < 0;
	if (unknown && err->code != EFBIG)
		return -err->code;
	json_set_int(result, "changes", changes);
	json_set_int(result, "ignored", ignored);
	json_set_int(result, "withheld", withheld);
	json_set_int(result, "repository", repository);
	json_set_int(result, "refs", unknown ? 1 : (int64_t)(refs.length / sizeof(struct ref)));
	return 0;
}
