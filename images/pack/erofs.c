/*
 * The layout: the superblock; then one record for each inode (the inode, its attributes, and then
 * a chunk map or the tail of its body); then the whole blocks of the bodies. A body is a folder's
 * entries or a link's target. The format is Linux's: see Documentation/filesystems/erofs.rst.
 */
#include "images/pack/erofs.h"

#include <endian.h>

#include "images/pack/erofs_format.h"

struct writer {
	struct node *const *nodes;
	size_t count;
	const struct erofs_data *data;
	struct draft *out;
	struct buf body; /* of the inode at hand */
	uint32_t inodes;
	uint32_t bodies_block, data_block; /* where those two parts start */
	bool chunked;
};

/* How one inode is laid out. */
struct shape {
	enum layout layout;
	size_t head, tail; /* of the record, in bytes */
	size_t blocks;     /* of the body, outside the record */
};

bool erofs_device(uint64_t major, uint64_t minor, uint32_t *out)
{
	*out = (minor & 0xff) | major << 8 | (minor >> 8) << 20;
	return major < 1 << 12 && minor < 1 << 20;
}

static uint8_t dirent_type(uint32_t mode)
{
	static const uint8_t types[16] = { [DT_REG] = 1,  [DT_DIR] = 2,  [DT_CHR] = 3, [DT_BLK] = 4,
					   [DT_FIFO] = 5, [DT_SOCK] = 6, [DT_LNK] = 7 };

	return types[IFTODT(mode)];
}

struct child {
	const char *name;
	const struct inode *inode;
};

/* "." and ".." are entries like any other, in their sorted places. */
static struct child *list_children(const struct writer *writer, const struct node *folder)
{
	const struct child dots[] = { { ".", folder->inode }, { "..", folder->parent->inode } };
	struct child *children = xcalloc(folder->child_count + ARRAY_LEN(dots), sizeof *children);
	struct node *const *nodes = writer->nodes + folder->first_child;

	for (size_t i = 0, dot = 0; i < folder->child_count || dot < ARRAY_LEN(dots);) {
		struct child *next = &children[i + dot];

		if (dot < ARRAY_LEN(dots) &&
		    (i == folder->child_count || strcmp(dots[dot].name, nodes[i]->name) < 0)) {
			*next = dots[dot++];
		} else {
			*next = (struct child){ nodes[i]->name, nodes[i]->inode };
			i++;
		}
	}
	return children;
}

/* Each block holds as many entries as fit: first their fixed parts, then their names. */
static void render_folder(struct writer *writer, const struct node *folder)
{
	autofree struct child *children = list_children(writer, folder);
	size_t count = folder->child_count + 2;

	for (size_t first = 0, end = 0; first < count; first = end) {
		size_t used = 0;

		while (end < count && used + DIRENT_SIZE + strlen(children[end].name) <= BLOCK)
			used += DIRENT_SIZE + strlen(children[end++].name);

		size_t size = end < count ? BLOCK : used;
		char *block = memset(buf_reserve(&writer->body, size), 0, size);
		char *name = block + (end - first) * DIRENT_SIZE;

		for (size_t i = first; i < end; i++) {
			struct disk_dirent entry = { htole64(children[i].inode->nid),
						     htole16(name - block),
						     dirent_type(children[i].inode->mode) };

			memcpy(block + (i - first) * DIRENT_SIZE, &entry, DIRENT_SIZE);
			name = mempcpy(name, children[i].name, strlen(children[i].name));
		}
		buf_commit(&writer->body, size);
	}
}

/* Also leaves the inode's body in the writer. */
static struct shape shape_of(struct writer *writer, const struct node *node)
{
	const struct inode *inode = node->inode;
	struct buf *body = &writer->body;
	size_t head = sizeof(struct disk_inode) +
		      (inode->xattrs_size ? XATTR_HEADER + inode->xattrs_size : 0);

	buf_drop(body, body->length);
	if (inode->content.chunks)
		return (struct shape){ LAYOUT_CHUNKED, head,
				       content_chunk_count(inode->content.size) *
					       sizeof(uint32_t) };
	if (S_ISDIR(inode->mode))
		render_folder(writer, node);
	else if (S_ISLNK(inode->mode))
		buf_add_text(body, inode->target);

	size_t tail = body->length % BLOCK;
	if (tail > 0 && head + tail <= BLOCK)
		return (struct shape){ LAYOUT_INLINE_TAIL, head, tail, body->length / BLOCK };
	return (struct shape){ LAYOUT_PLAIN, head, 0, howmany(body->length, BLOCK) };
}

/* Gives each inode its nid and link count, and finds where the parts start. */
static void place(struct writer *writer)
{
	uint64_t offset = SUPERBLOCK_OFFSET + sizeof(struct disk_superblock);
	uint32_t body_blocks = 0;

	for (size_t i = 0; i < writer->count; i++) {
		const struct node *node = writer->nodes[i];
		struct inode *inode = node->inode;

		inode->links++;
		if (S_ISDIR(inode->mode)) {
			inode->links++;
			node->parent->inode->links += i > 0;
		}
		if (inode->nid)
			continue;

		struct shape shape = shape_of(writer, node);
		/* An inline tail must not cross the end of a block. */
		if (offset % BLOCK + shape.head + shape.tail > BLOCK)
			offset = roundup(offset, BLOCK);
		inode->nid = offset / SLOT;
		offset = roundup(offset + shape.head + shape.tail, SLOT);
		body_blocks += shape.blocks;
		writer->inodes++;
		writer->chunked |= shape.layout == LAYOUT_CHUNKED;
	}
	writer->bodies_block = howmany(offset, BLOCK);
	writer->data_block = writer->bodies_block + body_blocks;
}

static void write_superblock(const struct writer *writer)
{
	struct disk_superblock superblock = {
		.magic = htole32(MAGIC),
		.block_bits = BLOCK_BITS,
		.root_nid = htole16(writer->nodes[0]->inode->nid),
		.inodes = htole64(writer->inodes),
		.blocks = htole32(writer->data_block + writer->data->blocks),
		/* overlayfs keeps inode numbers across a copy-up only if this is not zero. */
		.uuid = "sandboxd image",
		.incompatible = htole32(writer->chunked ? FEATURE_CHUNKED_FILE : 0),
	};

	draft_pad_to(writer->out, SUPERBLOCK_OFFSET);
	draft_add(writer->out, &superblock, sizeof superblock);
}

static uint32_t disk_block(const struct writer *writer, const struct content *content,
			   uint32_t block)
{
	return block == CONTENT_HOLE
		       ? CONTENT_HOLE
		       : writer->data_block + writer->data->starts[content->layer] + block;
}

static void write_record(const struct writer *writer, const struct inode *inode,
			 const struct shape *shape, uint32_t body_block)
{
	const struct content *content = &inode->content;
	const struct buf *body = &writer->body;
	struct draft *out = writer->out;
	uint32_t where = content->chunks ? CONTENT_CHUNK_BITS
			 : body->length  ? (shape->blocks ? body_block : 0)
			 : content->size ? disk_block(writer, content, content->block)
					 : inode->device;
	struct disk_inode disk = {
		.format = htole16(FORMAT_EXTENDED | shape->layout << 1),
		.xattr_words = htole16(inode->xattrs_size ? inode->xattrs_size / 4 + 1 : 0),
		.mode = htole16(inode->mode),
		.size = htole64(body->length ?: content->size),
		.where = htole32(where),
		.number = htole32(inode->nid),
		.uid = htole32(inode->uid),
		.gid = htole32(inode->gid),
		.mtime = htole64(inode->mtime),
		.mtime_nsec = htole32(inode->mtime_nsec),
		.links = htole32(inode->links),
	};

	draft_pad_to(out, (uint64_t)inode->nid * SLOT);
	draft_add(out, &disk, sizeof disk);
	if (inode->xattrs_size) {
		draft_pad_to(out, draft_size(out) + XATTR_HEADER);
		draft_add(out, inode->xattrs, inode->xattrs_size);
	}
	if (shape->layout == LAYOUT_INLINE_TAIL)
		draft_add(out, body->data + body->length - shape->tail, shape->tail);
	for (size_t i = 0; content->chunks && i < content_chunk_count(content->size); i++) {
		uint32_t block = htole32(disk_block(writer, content, content->chunks[i]));

		draft_add(out, &block, sizeof block);
	}
}

void erofs_write(struct node *const *nodes, size_t count, const struct erofs_data *data,
		 struct draft *out)
{
	struct writer writer = { nodes, count, data, out };
	autobuf struct buf bodies = { 0 };

	place(&writer);
	write_superblock(&writer);
	for (size_t i = 0; i < count; i++) {
		/* Records are in the order of first names, so a further hard link points back. */
		if ((uint64_t)nodes[i]->inode->nid * SLOT < draft_size(out))
			continue;

		struct shape shape = shape_of(&writer, nodes[i]);
		size_t size = shape.blocks * BLOCK;

		write_record(&writer, nodes[i]->inode, &shape,
			     writer.bodies_block + bodies.length / BLOCK);
		if (size > 0) {
			memcpy(memset(buf_reserve(&bodies, size), 0, size), writer.body.data,
			       MIN(size, writer.body.length));
			buf_commit(&bodies, size);
		}
	}
	draft_pad_to(out, (uint64_t)writer.bodies_block * BLOCK);
	draft_add(out, bodies.data, bodies.length);
	buf_free(&writer.body);
}
