/* Fuzzes what becomes of the files that leave a guest: parcels, copies and a workspace's changes.
 */
#include <ftw.h>
#include <limits.h>

#include "runtime/files/git.h"
#include "runtime/files/report.h"
#include "runtime/files/review.h"
#include "tests/fuzz/fuzz.h"

#define MAX_ENTRIES 64
#define DESTINATION FUZZ_SCRATCH "/to"
#define ID "0123456789abcdef0123456789abcdef01234567"

/* The project that the guest changed. These three functions stand in for its snapshot. */
static const struct {
	const char *path;
	mode_t mode;
	const char *bytes;
} project[] = {
	{ ".git", S_IFDIR | 0755, "" },
	{ ".git/HEAD", S_IFREG | 0644, "ref: refs/heads/main\n" },
	{ ".git/packed-refs", S_IFREG | 0644, ID " refs/heads/main\n" },
	{ ".gitignore", S_IFREG | 0644, "*.o\n/out/\n!keep.o\n" },
	{ "d", S_IFDIR | 0755, "" },
	{ "d/f", S_IFREG | 0644, "one\ntwo\nthree\n" },
	{ "d/up", S_IFLNK | 0777, ".." },
	{ "x", S_IFREG | 0755, "#!/bin/sh\n" },
};

size_t snapshot_count(const struct snapshot *snapshot UNUSED)
{
	return ARRAY_LEN(project);
}

struct snapshot_entry snapshot_at(const struct snapshot *snapshot UNUSED, size_t index)
{
	return (struct snapshot_entry){ project[index].path, project[index].mode,
					strlen(project[index].bytes), index };
}

int snapshot_read(const struct snapshot *snapshot UNUSED, const struct snapshot_entry *entry,
		  uint64_t offset, void *data, size_t size, struct error *err UNUSED)
{
	EXPECT(offset + size <= strlen(project[entry->index].bytes));
	memcpy(data, project[entry->index].bytes + offset, size);
	return 0;
}

static FILE *open_file(const void *bytes, size_t size)
{
	FILE *file = fdopen(fuzz_file(bytes, size), "r+");

	EXPECT(file);
	return file;
}

/* Writing what was read must give the same bytes. */
FUZZ(parcel)
{
	autofile FILE *file = open_file(in->bytes, in->size);
	struct parcel_reader reader = { file, MIB };
	struct parcel_entry entry;
	autofree char *copy = NULL;
	size_t size = 0;
	autofile FILE *out = open_memstream(&copy, &size);
	int more;

	EXPECT_OK(parcel_begin(out, err));
	while ((more = parcel_next(&reader, &entry, err)) > 0) {
		autofree char *framed = xasprintf("/%s/", entry.path);

		EXPECT(!strstr(framed, "//") && !strstr(framed, "/./") && !strstr(framed, "/../"));
		EXPECT_OK(parcel_put(out, &entry, err));
		if (entry.kind == PARCEL_LINK)
			EXPECT_OK(parcel_write(out, reader.target, entry.size, err));
		else if (fuzz_refused(parcel_copy(&reader, out, err), err))
			return false;
		EXPECT(fflush(out) == 0 && size == reader.offset && !memcmp(copy, in->bytes, size));
	}
	return !fuzz_refused(more, err);
}

struct entry {
	char *path, *bytes;
	enum parcel_kind kind;
	mode_t mode;
	bool implied;
};

static int compare_entries(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	return parcel_compare(a->path, b->path) ?: a->implied - b->implied;
}

/*
 * Mutation seldom keeps a parcel in order, so this makes one from a list, and adds missing folders.
 * Each item is a digit for its kind, a digit for its mode, a path, "=", its bytes and ";".
 */
static FILE *make_parcel(struct fuzz_input *in, bool is_copy, struct error *err)
{
	static const mode_t modes[] = { 0644, 0755, 04755, 02644, 0, 01777, 0400, 0600 };
	struct entry entries[MAX_ENTRIES];
	FILE *out = open_file(NULL, 0);
	size_t count = 0;

	while (in->size > 0 && count < MAX_ENTRIES) {
		struct entry *entry = &entries[count++];

		*entry = (struct entry){ .kind = fuzz_number(in, 1) % 8 ?: PARCEL_FILE };
		/* Changes that hold one are refused as they arrive, and never stored. */
		if (entry->kind == PARCEL_CONTENTS && !is_copy)
			entry->kind = PARCEL_FOLDER;
		entry->mode = modes[fuzz_number(in, 1) % 8];
		entry->path = fuzz_piece(in, '=');
		entry->bytes = fuzz_piece(in, ';');
		for (char *at = entry->path; count < MAX_ENTRIES && (at = strchr(at, '/')); at++)
			entries[count++] = (struct entry){ xstrndup(entry->path, at - entry->path),
							   xstrdup(""), PARCEL_FOLDER, 0755, true };
	}
	qsort(entries, count, sizeof *entries, compare_entries);
	EXPECT_OK(parcel_begin(out, err));
	for (const struct entry *entry = entries; entry < entries + count; entry++) {
		size_t size = entry->kind <= PARCEL_LINK ? strlen(entry->bytes) : 0;
		const struct parcel_entry head = { entry->kind, entry->mode, size, 0, entry->path };

		if ((entry == entries || !streq(entry->path, entry[-1].path)) &&
		    parcel_put(out, &head, err) == 0)
			EXPECT_OK(parcel_write(out, entry->bytes, size, err));
	}
	EXPECT_OK(parcel_end(out, err));
	while (count-- > 0) {
		free(entries[count].path);
		free(entries[count].bytes);
	}
	rewind(out);
	return out;
}

static int check_copied(const char *path, const struct stat *status, int kind UNUSED,
			struct FTW *place UNUSED)
{
	autofree char *real = S_ISLNK(status->st_mode) ? realpath(path, NULL) : NULL;

	EXPECT(S_ISREG(status->st_mode) || S_ISDIR(status->st_mode) || S_ISLNK(status->st_mode));
	EXPECT(!(status->st_mode & (S_ISUID | S_ISGID)));
	EXPECT_SAYING(parcel_within(path, DESTINATION "/c") || streq(path, DESTINATION), path);
	EXPECT_SAYING(!real || parcel_within(real, DESTINATION), path);
	return 0;
}

/* `sandboxctl cp NAME:/c .`, where the kernel is the judge of where a link leads. */
FUZZ(copy)
{
	autofile FILE *parcel = make_parcel(in, true, err);
	autoclose int folder = fuzz_fresh_folder(DESTINATION);
	autofree char *report = NULL;
	size_t size = 0;
	autofile FILE *out = open_memstream(&report, &size);
	CLEANUP(parcel_target_free) struct parcel_target target = { .source = "/c", .report = out };

	EXPECT_OK(parcel_target_find(DESTINATION, &target, err));

	int result = parcel_extract(&(struct parcel_reader){ parcel, MIB }, folder, &target, err);
	EXPECT(fflush(out) == 0 && nftw(DESTINATION, check_copied, 8, FTW_PHYS) == 0);
	fuzz_expect_printable(report, size, "\n");
	EXPECT(result == 0 || rmdir(DESTINATION) == 0);
	return !fuzz_refused(result, err);
}

static void tree_close(struct tree *tree)
{
	free(tree->items);
}

static bool review(struct tree *tree, struct error *err)
{
	tree->snapshot = (struct snapshot *)project;
	fuzz_allow_leaks(true);
	int result = tree_load(tree, err);
	fuzz_allow_leaks(false);

	return !fuzz_refused(result ?: review_classify(tree, err)
					     ?: review_select(tree, NULL, false, err),
			     err);
}

static void check_reports(const struct tree *tree, struct error *err)
{
	autojson json_object *tally = json_object_new_object(), *parsed = NULL;
	autofree char *text = NULL;
	size_t size = 0;
	autofile FILE *stream = open_memstream(&text, &size);
	const struct patch_output out = { stream };
	struct digest digest;

	EXPECT_OK(review_digest(tree, &digest, err));
	EXPECT_OK(review_tally(tree, false, tally, err));
	EXPECT_OK(report_json(tree, &digest, stream, err));
	EXPECT(fflush(stream) == 0);
	EXPECT_OK(json_parse(text, size, &parsed, err));
	EXPECT_OK(report_patch(tree, &out, err));
	EXPECT_OK(report_stat(tree, &out, err));
	EXPECT(fflush(stream) == 0);
	fuzz_expect_printable(text, size, "\r\n\t");
	for (const char *c = text; (c = strchr(c, '\r')); c++)
		EXPECT(c[1] == '\n');
}

/* Nothing of git's is selected, reports are only text, and once applied nothing is left to apply.
 */
FUZZ(changes)
{
	static bool started;
	autofile FILE *changes = make_parcel(in, false, err), *applied = open_file(NULL, 0);
	CLEANUP(tree_close) struct tree tree = { .changes = changes };
	CLEANUP(tree_close) struct tree after = { .changes = changes, .applied = applied };

	started = started || git_libgit2_init() > 0;
	if (!review(&tree, err))
		return false;
	for (const struct item *item = tree.items + 1; item < tree_end(&tree); item++) {
		autofree char *framed = xasprintf("/%s/", item->path);

		EXPECT(!item->selected ||
		       (!strcasestr(framed, "/.git/") && !S_ISFIFO(item->guest.mode)));
	}
	check_reports(&tree, err);

	EXPECT_OK(tree_write_applied(&tree, applied, err));
	rewind(changes);
	rewind(applied);
	EXPECT_SAYING(review(&after, err), err->message);
	for (const struct item *item = after.items + 1; item < tree_end(&after); item++)
		EXPECT_SAYING(!item->selected || !tree_find(&tree, item->path)->selected,
			      item->path);
	return true;
}
