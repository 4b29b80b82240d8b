/* Fuzzes the way from an image's layers to EROFS. Read back, the image must be the same tree. */
#include "images/pack/commit.h"
#include "images/pack/load.h"
#include "images/pack/tar.h"
#include "images/pack/xattrs.h"
#include "images/stamp.h"
#include "tests/fuzz/fuzz.h"

#define STORE FUZZ_SCRATCH "/store"
#define TAR_BLOCK 512
#define TAR_CHECKSUM 148
#define TAR_MAGIC 257

static void describe_xattr(void *out, const char *name, const void *value, size_t size)
{
	buf_printf(out, " %s=%s", name, digest_of(value, size).text);
}

static char *describe(struct pack *pack)
{
	struct buf out = { 0 };
	size_t count;
	autofree struct node **nodes = tree_list(&pack->tree, &count);

	for (size_t i = 0; i < count; i++) {
		const struct inode *inode = nodes[i]->inode;
		autofree char *path = tree_path(nodes[i]);
		char start[16] = "";

		EXPECT(i == 0 || (*nodes[i]->name && !strchr(nodes[i]->name, '/') &&
				  !streq(nodes[i]->name, ".") && !streq(nodes[i]->name, "..")));
		if (S_ISREG(inode->mode))
			EXPECT(pack_read(pack, &inode->content, 0, start,
					 MIN(inode->content.size, sizeof start - 1)) == 0);
		buf_printf(&out, "%s %o %u:%u %lld.%u %llu %s %x", path, inode->mode, inode->uid,
			   inode->gid, (long long)inode->mtime, inode->mtime_nsec,
			   S_ISDIR(inode->mode) ? 0 : (unsigned long long)inode->content.size,
			   S_ISLNK(inode->mode) ? inode->target : start, inode->device);
		xattrs_visit(inode, describe_xattr, &out);
		buf_add_text(&out, "\n");
	}
	return buf_take_text(&out);
}

static const struct shelf *empty_shelf(struct error *err)
{
	static struct shelf shelf = { -1 };

	if (shelf.dir < 0)
		EXPECT_OK(shelf_create(STORE, &shelf, err));
	return &shelf;
}

static void check_round_trip(struct pack *pack, struct error *err)
{
	autofree char *written = describe(pack);
	autoblobs struct blobs blobs = { 0 };
	autoloaded struct loaded loaded = LOADED_NONE;

	EXPECT_OK(pack_finish(pack, NULL, &blobs, err));
	/* This replaces the last input's image, and removes its files. */
	EXPECT_OK(commit_image(pack->shelf, &blobs, &(struct image_name){ "a" }, STAMP_VOLATILE,
			       NULL, NULL, err));
	EXPECT_OK(shelf_lock(pack->shelf, LOCK_UN, err));
	EXPECT_OK(load_image(pack->shelf, "a", &loaded, err));

	autofree char *read = describe(&loaded.pack);
	fuzz_expect_same(written, read);
}

/* Few mutations would get past a header's checksum. */
static void mend_checksum(char *header)
{
	unsigned sum = 0;

	memset(header + TAR_CHECKSUM, ' ', 8);
	for (int i = 0; i < TAR_BLOCK; i++)
		sum += (uint8_t)header[i];
	snprintf(header + TAR_CHECKSUM, 8, "%06o", sum);
}

/* The archive is applied twice, so that it meets its own files and whiteouts. */
FUZZ(tar)
{
	autofree char *bytes = memcpy(xcalloc(in->size + 1, 1), in->bytes, in->size);
	autopack struct pack pack;

	for (size_t at = 0; at + TAR_BLOCK <= in->size; at += TAR_BLOCK)
		if (!memcmp(bytes + at + TAR_MAGIC, "ustar", 5))
			mend_checksum(bytes + at);
	pack_init(&pack, empty_shelf(err));
	for (int layer = 0; layer < 2; layer++) {
		autoclose int fd = fuzz_file(bytes, in->size);
		autostream struct stream *stream = NULL;
		struct budget budget = { 0 };

		if (fuzz_refused(stream_open(&(struct input){ fd, NULL, in->size }, &budget, false,
					     &stream, err)
					 ?: tar_apply(&pack, stream,
						      &(struct tar_rules){ TAR_LAYER }, err),
				 err))
			return false;
	}
	check_round_trip(&pack, err);
	return true;
}

/* What a tar's entries come to, with no archive to keep whole: a letter, a path, "=", text, ";". */
static int apply_entry(struct tree *tree, struct fuzz_input *in, struct error *err)
{
	char kind = (char)fuzz_number(in, 1);
	autofree char *path = fuzz_piece(in, '='), *text = fuzz_piece(in, ';');
	CLEANUP(xattrs_free) struct xattrs xattrs = { 0 };
	struct inode inode = { .mode = (kind == 'd' ? S_IFDIR : S_IFREG) | 0755 };

	if (kind == 'h')
		return tree_link(tree, path, text, err);
	if (kind == 'w')
		return tree_hide(tree, path, *text ? text : NULL, err);
	if (kind == 'l' && *text)
		inode = (struct inode){ { strlen(text) }, text, .mode = S_IFLNK | 0777 };
	if (kind == 'x' && xattrs_add(&xattrs, &inode, text, path, strlen(path), err) < 0)
		return -err->code;
	tree->layer += kind == 'n' && tree->layer < IMAGE_MAX_LAYERS;
	return tree_put(tree, path, &inode, err);
}

FUZZ(entries)
{
	autopack struct pack pack;

	pack_init(&pack, empty_shelf(err));
	pack.tree.layer = 1;
	while (in->size > 0)
		if (fuzz_refused(apply_entry(&pack.tree, in, err), err))
			return false;
	check_round_trip(&pack, err);
	return true;
}
