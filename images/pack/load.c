/* The metadata was hashed, and erofs.c wrote it, so this reads only the forms that that writes. */
#include "images/pack/load.h"

#include <endian.h>
#include <search.h>
#include <sys/mman.h>

#include "images/pack/erofs_format.h"

struct reader {
	struct pack *pack;
	const char *bytes;
	size_t size;
	uint32_t starts[IMAGE_MAX_LAYERS]; /* each layer's first block on the disk */
	void *linked;                      /* of struct named, for tsearch */
	struct buf folders;                /* of struct named, still to be listed */
	struct buf body;
};

struct named {
	uint64_t nid;
	struct inode *inode;
	struct node *node;
};

static int compare_named(const void *left, const void *right)
{
	const struct named *a = left, *b = right;

	return (a->nid > b->nid) - (a->nid < b->nid);
}

static const char *span(const struct reader *reader, uint64_t offset, uint64_t size)
{
	if (offset > reader->size || size > reader->size - offset)
		abort();
	return reader->bytes + offset;
}

/* Gives where the record's chunk map or tail starts. */
static uint64_t read_record(const struct reader *reader, uint64_t nid, struct disk_inode *disk)
{
	memcpy(disk, span(reader, nid * SLOT, sizeof *disk), sizeof *disk);

	size_t words = le16toh(disk->xattr_words);
	return nid * SLOT + sizeof *disk + (words ? XATTR_HEADER + (words - 1) * 4 : 0);
}

static void read_body(struct reader *reader, uint64_t nid)
{
	struct disk_inode disk;
	uint64_t rest = read_record(reader, nid, &disk), size = le64toh(disk.size);
	size_t tail = le16toh(disk.format) >> 1 == LAYOUT_INLINE_TAIL ? size % BLOCK : 0;

	buf_drop(&reader->body, reader->body.length);
	buf_add(&reader->body, span(reader, (uint64_t)le32toh(disk.where) * BLOCK, size - tail),
		size - tail);
	buf_add(&reader->body, span(reader, rest, tail), tail);
}

static uint32_t place(const struct reader *reader, uint32_t block, struct content *content)
{
	if (block == CONTENT_HOLE)
		return block;
	content->layer = 0;
	while (content->layer + 1 < reader->pack->layer_count &&
	       reader->starts[content->layer + 1] <= block)
		content->layer++;
	return block - reader->starts[content->layer];
}

static void read_content(const struct reader *reader, const struct disk_inode *disk, uint64_t rest,
			 struct content *content)
{
	content->size = le64toh(disk->size);
	if (le16toh(disk->format) >> 1 != LAYOUT_CHUNKED) {
		content->block = content->size ? place(reader, le32toh(disk->where), content) : 0;
		return;
	}

	size_t count = content_chunk_count(content->size), size = count * sizeof(uint32_t);
	uint32_t *chunks = tree_keep(&reader->pack->tree, span(reader, rest, size), size);
	for (size_t i = 0; i < count; i++)
		chunks[i] = place(reader, le32toh(chunks[i]), content);
	content->chunks = chunks;
}

static struct inode *read_inode(struct reader *reader, uint64_t nid)
{
	struct tree *tree = &reader->pack->tree;
	struct named key = { nid }, **first = tfind(&key, &reader->linked, compare_named);
	struct disk_inode disk;

	if (first)
		return (*first)->inode;

	uint64_t rest = read_record(reader, nid, &disk),
		 xattrs = nid * SLOT + sizeof disk + XATTR_HEADER;
	struct inode inode = {
		.mode = le16toh(disk.mode),
		.uid = le32toh(disk.uid),
		.gid = le32toh(disk.gid),
		.mtime = (int64_t)le64toh(disk.mtime),
		.mtime_nsec = le32toh(disk.mtime_nsec),
		.xattrs_size = disk.xattr_words ? rest - xattrs : 0,
	};

	if (inode.xattrs_size)
		inode.xattrs =
			tree_keep(tree, span(reader, xattrs, inode.xattrs_size), inode.xattrs_size);
	if (S_ISREG(inode.mode)) {
		read_content(reader, &disk, rest, &inode.content);
	} else if (S_ISLNK(inode.mode)) {
		read_body(reader, nid);
		inode.content.size = reader->body.length;
		inode.target = tree_keep(tree, reader->body.data, reader->body.length);
	} else if (!S_ISDIR(inode.mode)) {
		inode.device = le32toh(disk.where);
	}
	key.inode = tree_keep(tree, &inode, sizeof inode);
	if (!S_ISDIR(inode.mode) && le32toh(disk.links) > 1 &&
	    !tsearch(tree_keep(tree, &key, sizeof key), &reader->linked, compare_named))
		abort();
	return key.inode;
}

static struct disk_dirent dirent_at(const char *block, size_t index)
{
	struct disk_dirent entry = { 0 };

	memcpy(&entry, block + index * DIRENT_SIZE, DIRENT_SIZE);
	return (struct disk_dirent){ le64toh(entry.nid), le16toh(entry.name_offset) };
}

static void read_block(struct reader *reader, struct node *folder, const char *block, size_t size)
{
	size_t count = dirent_at(block, 0).name_offset / DIRENT_SIZE;

	for (size_t i = 0; i < count; i++) {
		struct disk_dirent entry = dirent_at(block, i);
		size_t end = i + 1 < count ? dirent_at(block, i + 1).name_offset : size;
		const char *name = block + entry.name_offset;
		size_t length = strnlen(name, end - entry.name_offset);

		if (length <= 2 && name[0] == '.' && name[length - 1] == '.')
			continue;

		struct named child = { entry.nid, read_inode(reader, entry.nid) };
		child.node = tree_add(&reader->pack->tree, folder, name, length, child.inode);
		if (S_ISDIR(child.inode->mode))
			buf_add(&reader->folders, &child, sizeof child);
	}
}

static void leave_to_tree(UNUSED void *named)
{
}

static void read_tree(struct reader *reader)
{
	struct disk_superblock superblock;
	struct named folder = { .node = reader->pack->tree.root };

	memcpy(&superblock, span(reader, SUPERBLOCK_OFFSET, sizeof superblock), sizeof superblock);
	folder.nid = le16toh(superblock.root_nid);
	folder.node->inode = read_inode(reader, folder.nid);
	buf_add(&reader->folders, &folder, sizeof folder);
	while (reader->folders.length > 0) {
		memcpy(&folder, reader->folders.data, sizeof folder);
		buf_drop(&reader->folders, sizeof folder);
		read_body(reader, folder.nid);

		/* Reading a link's target would overwrite it. */
		autobuf struct buf body = reader->body;
		reader->body = (struct buf){ 0 };
		for (size_t at = 0; at < body.length; at += BLOCK)
			read_block(reader, folder.node, body.data + at,
				   MIN(BLOCK, body.length - at));
	}
	tdestroy(reader->linked, leave_to_tree);
	buf_free(&reader->folders);
	buf_free(&reader->body);
}

int load_image(const struct shelf *shelf, const char *reference, struct loaded *out,
	       struct error *err)
{
	struct image *image = &out->image;
	struct reader reader = { &out->pack };

	*image = (struct image){ 0 };
	pack_init(&out->pack, shelf);
	if (!reference)
		return 0;
	if (image_open(shelf->path, reference, image, err) < 0)
		return -err->code;

	uint64_t offset = reader.size = image->extents[0].size;
	for (struct image_extent *layer = image->extents + 1;
	     layer < image->extents + image->extent_count; layer++) {
		reader.starts[out->pack.layer_count] = offset / BLOCK;
		out->pack.layers[out->pack.layer_count++] =
			(struct blob){ take_fd(&layer->fd), BLOB_LAYER, layer->size,
				       layer->digest };
		offset += layer->size;
	}
	out->pack.kernel = image->kernel;

	void *map = mmap(NULL, reader.size, PROT_READ, MAP_PRIVATE, image->extents[0].fd, 0);
	if (map == MAP_FAILED)
		return error_sys(err, "cannot read the image %s", reference);
	reader.bytes = map;
	read_tree(&reader);
	munmap(map, reader.size);
	return 0;
}

void load_free(struct loaded *loaded)
{
	pack_free(&loaded->pack);
	image_close(&loaded->image);
}
