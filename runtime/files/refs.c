#include "runtime/files/refs.h"

#define MAX_REFS 250000

static const struct node *version(const struct item *item, bool guest)
{
	return guest ? &item->guest : &item->original;
}

static int load(const struct item *item, bool guest, struct buf *text, struct error *err)
{
	if (!item || !S_ISREG(version(item, guest)->mode))
		return 0;
	if (version(item, guest)->size > NODE_MAX_TEXT)
		return error_set(err, EFBIG, "%s is larger than the limit of %d MiB", item->path,
				 (int)(NODE_MAX_TEXT / MIB));
	return node_load_text(version(item, guest), text, err);
}

static size_t id_length(const char *text)
{
	size_t length = strspn(text, "0123456789abcdef");

	return length == 40 || length == 64 ? length : 0;
}

static void add(struct buf *refs, const char *name, const char *id)
{
	struct ref ref = { 0 };

	if (!id_length(id) || strlen(name) > REFS_MAX_NAME ||
	    !(after_prefix(name, "refs/heads/") || after_prefix(name, "refs/tags/") ||
	      streq(name, "HEAD")))
		return;
	memcpy(ref.name, name, strlen(name));
	memcpy(ref.id, id, id_length(id));
	buf_add(refs, &ref, sizeof ref);
}

/* A struct ref starts with its name. */
static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static const struct ref *find(const struct buf *refs, const char *name)
{
	return bsearch(name, refs->data, refs->length / sizeof(struct ref), sizeof(struct ref),
		       compare_names);
}

static void sort(struct buf *refs)
{
	qsort(refs->data, refs->length / sizeof(struct ref), sizeof(struct ref), compare_names);
}

static int read_refs(const struct tree *tree, bool guest, struct buf *refs, struct error *err)
{
	autobuf struct buf packed = { 0 }, head = { 0 };

	buf_reserve(refs, 1);
	if (load(tree_find(tree, ".git/packed-refs"), guest, &packed, err) < 0 ||
	    load(tree_find(tree, ".git/HEAD"), guest, &head, err) < 0)
		return -err->code;
	for (char *rest = buf_text(&packed), *line; (line = strsep(&rest, "\n"));) {
		if (line[id_length(line)] != ' ')
			continue;
		const char *name = line + id_length(line) + 1;
		autofree char *path = xasprintf(".git/%s", name);
		const struct item *loose = tree_find(tree, path);

		if (!loose || !S_ISREG(version(loose, guest)->mode))
			add(refs, name, line);
	}
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		autobuf struct buf text = { 0 };

		if (!parcel_within(item->path, ".git/refs"))
			continue;
		if (load(item, guest, &text, err) < 0)
			return -err->code;
		add(refs, item->path + strlen(".git/"), buf_text(&text));
		if (refs->length > MAX_REFS * sizeof(struct ref))
			return error_set(err, EFBIG, "the repository exceeds the limit of %d refs",
					 MAX_REFS);
	}
	sort(refs);

	head.length = strcspn(buf_text(&head), "\n");
	const char *branch = after_prefix(buf_text(&head), "ref: ");
	const struct ref *current = branch ? find(refs, branch) : NULL;
	add(refs, "HEAD", current ? current->id : head.data);
	sort(refs);
	return 0;
}

int refs_changed(const struct tree *tree, struct buf *out, struct error *err)
{
	autobuf struct buf before = { 0 }, after = { 0 };

	if (read_refs(tree, false, &before, err) < 0 || read_refs(tree, true, &after, err) < 0)
		return -err->code;

	const struct ref *refs = (const void *)after.data;
	for (size_t i = 0; i < after.length / sizeof *refs; i++) {
		const struct ref *old = find(&before, refs[i].name);

		if (!old || !streq(old->id, refs[i].id))
			buf_add(out, &refs[i], sizeof *refs);
	}
	return 0;
}
