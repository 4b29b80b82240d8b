#include "runtime/files/report.h"

#include <inttypes.h>

#include "common/text.h"
#include "common/units.h"
#include "runtime/files/review.h"

#define REPORT_VERSION 1

/* The changes that one line stands for. A folder may have one of each kind. */
struct summary {
	uint64_t withheld, ignored, ignored_bytes;
	enum withheld reason;
};

static bool is_shown(const struct item *item)
{
	return item->selected && review_counts(item);
}

static const char *change_of(const struct item *item)
{
	return !item->base.mode ? "added" : !item->guest.mode ? "deleted" : "modified";
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* The path, escaped, and with a slash if it is a folder. */
static char *label(const struct item *item)
{
	autofree char *path = text_escape(item->parent ? item->path : ".");

	return xasprintf("%s%s", path, S_ISDIR(item->guest.mode ?: item->base.mode) ? "/" : "");
}

static bool in_repository(const struct item *item)
{
	return item->withheld == WITHHELD_GIT || item->withheld == WITHHELD_BARE;
}

/* Hooks and settings get a line each, and folders such as .git/objects get one in all. */
static const struct item *withheld_group(const struct item *item)
{
	const struct item *group = item;

	while (in_repository(group->parent) && in_repository(group->parent->parent))
		group = group->parent;
	return streq(tree_name(group), "hooks") ? item : group;
}

static const struct item *ignored_group(const struct item *item)
{
	while (item->parent->ignored)
		item = item->parent;
	return S_ISDIR(item->guest.mode ?: item->base.mode) ? item : item->parent;
}

/* Gives an element for each item. */
static struct summary *summarise(const struct tree *tree)
{
	struct summary *all = xcalloc(tree->count, sizeof *all), *summary;

	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		if (!item->chosen || !review_counts(item))
			continue;
		if (item->withheld || (item->selected && review_drops_setid(item))) {
			summary = &all[withheld_group(item) - tree->items];
			summary->withheld++;
			summary->reason = item->withheld ?: WITHHELD_SETID;
		} else if (!item->selected && item->ignored) {
			summary = &all[ignored_group(item) - tree->items];
			summary->ignored++;
			summary->ignored_bytes += item->guest.size;
		}
	}
	return all;
}

void report_left_out(const struct tree *tree, const struct patch_output *out, const char *prefix)
{
	autofree struct summary *all = summarise(tree);

	for (size_t i = 0; i < tree->count; i++) {
		const struct summary *summary = &all[i];

		if (!summary->withheld && !summary->ignored)
			continue;
		autofree char *path = label(&tree->items[i]);
		if (summary->withheld == 1)
			patch_line(out, PATCH_YELLOW, "%swithheld: %s (%s)", prefix, path,
				   review_reason(summary->reason));
		if (summary->withheld > 1)
			patch_line(out, PATCH_YELLOW, "%swithheld: %s (%s; %" PRIu64 " changes)",
				   prefix, path, review_reason(summary->reason), summary->withheld);
		if (summary->ignored)
			patch_line(out, PATCH_YELLOW,
				   "%signored: %s (%" PRIu64
				   " change%s, %s; applied only if named)",
				   prefix, path, summary->ignored, plural(summary->ignored),
				   units_size(summary->ignored_bytes).text);
	}
}

int report_patch(const struct tree *tree, const struct patch_output *out, struct error *err)
{
	struct patch_counts counts;

	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		if (!is_shown(item))
			continue;
		if (patch_show(out, item, &counts, err) < 0)
			return -err->code;
		if (!item->holds_changes &&
		    (S_ISDIR(item->base.mode) || S_ISDIR(item->guest.mode))) {
			autofree char *path = text_escape(item->path);

			patch_line(out, PATCH_BOLD, "# empty folder %s: %s/",
				   S_ISDIR(item->guest.mode) ? "added" : "deleted", path);
		}
	}
	report_left_out(tree, out, "# ");
	return 0;
}

int report_stat(const struct tree *tree, const struct patch_output *out, struct error *err)
{
	struct patch_counts counts, total = { 0 };
	uint64_t changes = 0;

	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		if (!is_shown(item))
			continue;
		if (patch_show(&(struct patch_output){ 0 }, item, &counts, err) < 0)
			return -err->code;

		autofree char *path = label(item);
		autofree char *amount = counts.binary ? xstrdup("binary")
						      : xasprintf("+%" PRIu64 " -%" PRIu64,
								  counts.added, counts.removed);
		enum patch_colour colour = item->guest.mode ? PATCH_PLAIN : PATCH_RED;
		patch_line(out, item->base.mode ? colour : PATCH_GREEN, "%-8s %13s  %s",
			   change_of(item), amount, path);
		total.added += counts.added;
		total.removed += counts.removed;
		changes++;
	}
	report_left_out(tree, out, "");
	patch_line(out, PATCH_BOLD, "%" PRIu64 " change%s, +%" PRIu64 " -%" PRIu64, changes,
		   plural(changes), total.added, total.removed);
	return 0;
}

static json_object *describe(const struct item *item)
{
	json_object *entry = json_object_new_object();
	autofree char *path = text_escape(item->parent ? item->path : ".");

	json_set_string(entry, "path", path);
	return entry;
}

static void describe_node(json_object *entry, const char *key, const struct node *node)
{
	if (!node->mode)
		return;

	json_object *side = json_set_object(entry, key);
	autofree char *mode = xasprintf("%04o", node_permissions(node));
	const char *type = S_ISLNK(node->mode) ? "link" : "file";
	json_set_string(side, "type", S_ISDIR(node->mode) ? "folder" : type);
	json_set_string(side, "mode", S_ISLNK(node->mode) ? NULL : mode);
	json_set_int(side, "size", (int64_t)node->size);
}

/* One element at a time, so that memory does not grow with the report. */
static void put_element(FILE *out, json_object *entry, size_t *count)
{
	fprintf(out, "%s\n%s", (*count)++ ? "," : "", json_text(entry));
	json_free(&entry);
}

static void put_summaries(const struct tree *tree, const struct summary *all, bool withheld,
			  FILE *out)
{
	fprintf(out, "],\n\"%s\":[", withheld ? "withheld" : "ignored");
	for (size_t i = 0, count = 0; i < tree->count; i++) {
		uint64_t changes = withheld ? all[i].withheld : all[i].ignored;

		if (!changes)
			continue;
		json_object *entry = describe(&tree->items[i]);
		json_set_int(entry, "changes", (int64_t)changes);
		if (withheld)
			json_set_string(entry, "reason", review_reason(all[i].reason));
		else
			json_set_int(entry, "size", (int64_t)all[i].ignored_bytes);
		put_element(out, entry, &count);
	}
}

int report_json(const struct tree *tree, const struct digest *digest, FILE *out, struct error *err)
{
	autofree struct summary *all = summarise(tree);
	struct patch_counts counts;
	size_t count = 0;

	fprintf(out, "{\"version\":%d,\"digest\":\"%s\",\n\"changes\":[", REPORT_VERSION,
		digest->text);
	for (struct item *item = tree->items + 1; item < tree_end(tree); item++) {
		if (!is_shown(item))
			continue;
		if (patch_show(&(struct patch_output){ 0 }, item, &counts, err) < 0)
			return -err->code;

		json_object *entry = describe(item);
		json_set_string(entry, "change", change_of(item));
		describe_node(entry, "old", &item->base);
		describe_node(entry, "new", &item->guest);
		json_set_bool(entry, "binary", counts.binary);
		json_set_int(entry, "added", (int64_t)counts.added);
		json_set_int(entry, "removed", (int64_t)counts.removed);
		put_element(out, entry, &count);
	}
	put_summaries(tree, all, true, out);
	put_summaries(tree, all, false, out);
	fputs("]}\n", out);
	return 0;
}
