/* The pretend host's file broker: a fixed tree, in which a name means the same in every folder. */
#include <sys/stat.h>

#include "common/file.h"
#include "images/guest/init/rehearsal/rehearsal.h"
#include "images/guest/init/relay_wire.h"

#define VALID_SECONDS 3600
#define DATA_SIZE (256 * KIB)

/* A node's id is its index. */
static const struct node {
	const char *name;
	mode_t mode;
	const char *text; /* NULL for a folder, and for a file of zeros */
} nodes[] = {
	[FUSE_ROOT_ID] = { "/", S_IFDIR | 0755 },
	{ "bin", S_IFDIR | 0755 },
	{ "dev", S_IFDIR | 0755 },
	{ "etc", S_IFDIR | 0755 },
	{ "proc", S_IFDIR | 0755 },
	{ "sys", S_IFDIR | 0755 },
	{ "passwd", S_IFREG | 0644, "root:x:0:0:root:/root:/bin/sh\n" },
	/* An emulator is slow to write to a page that has held code, so none is run from here. */
	{ WIRE_REHEARSAL_TASK, S_IFLNK | 0777, "/proc/self/exe" },
	{ "data", S_IFREG | 0644 },
};

static struct buf requests, replies;

static struct fuse_attr describe(uint64_t id)
{
	const struct node *node = &nodes[id];

	return (struct fuse_attr){
		.ino = id,
		.size = node->text ? strlen(node->text) : DATA_SIZE,
		.mode = node->mode,
		.nlink = 1,
	};
}

static struct fuse_entry_out look_up(const char *name)
{
	for (uint64_t id = FUSE_ROOT_ID; id < ARRAY_LEN(nodes); id++)
		if (streq(nodes[id].name, name))
			return (struct fuse_entry_out){ id, .entry_valid = VALID_SECONDS,
							.attr_valid = VALID_SECONDS,
							.attr = describe(id) };
	return (struct fuse_entry_out){ .entry_valid = VALID_SECONDS };
}

static void read_node(const struct node *node, const void *body, struct buf *out)
{
	struct fuse_read_in in;

	if (node->text) {
		buf_add_text(out, node->text);
		return;
	}
	memcpy(&in, body, sizeof in);
	memset(buf_reserve(out, in.size), 0, in.size);
	buf_commit(out, in.size);
}

#define ADD(out, value) buf_add(out, &(value), sizeof(value))

/* Returns the reply's error, or 1 if there is no reply. */
static int answer(const struct fuse_in_header *header, const char *body, struct buf *out)
{
	/* As the real broker's. */
	static const struct fuse_init_out init = {
		FUSE_KERNEL_VERSION,
		FUSE_KERNEL_MINOR_VERSION,
		RELAY_MAX_DATA,
		FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_MAX_PAGES | FUSE_ATOMIC_O_TRUNC |
			FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_DO_READDIRPLUS |
			FUSE_PARALLEL_DIROPS | FUSE_CACHE_SYMLINKS | FUSE_HANDLE_KILLPRIV_V2,
		.max_write = RELAY_MAX_DATA,
		.max_pages = RELAY_MAX_DATA / 4096,
	};
	static const struct fuse_open_out opened = { .open_flags = FOPEN_KEEP_CACHE };

	if (header->opcode == FUSE_INIT) {
		ADD(out, init);
	} else if (header->opcode == FUSE_LOOKUP) {
		const struct fuse_entry_out entry = look_up(body);

		ADD(out, entry);
	} else if (header->opcode == FUSE_GETATTR) {
		const struct fuse_attr_out attributes = { VALID_SECONDS,
							  .attr = describe(header->nodeid) };

		ADD(out, attributes);
	} else if (header->opcode == FUSE_OPEN || header->opcode == FUSE_OPENDIR) {
		ADD(out, opened);
	} else if (header->opcode == FUSE_READ || header->opcode == FUSE_READLINK) {
		read_node(&nodes[header->nodeid], body, out);
	} else if (header->opcode == FUSE_GETXATTR) {
		return -ENODATA;
	}
	return header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET;
}

static ssize_t take_requests(struct link_stream *stream, const void *data, size_t size)
{
	struct fuse_in_header header;

	buf_add(&requests, data, size);
	while (requests.length >= sizeof header) {
		autobuf struct buf body = { 0 };

		memcpy(&header, requests.data, sizeof header);
		if (requests.length < header.len)
			break;

		const int error = answer(&header, requests.data + sizeof header, &body);
		const struct fuse_out_header reply = { sizeof reply + body.length, error,
						       header.unique };
		if (error <= 0) {
			ADD(&replies, reply);
			buf_add(&replies, body.data, body.length);
		}
		buf_drop(&requests, header.len);
	}
	link_stream_wake(stream, LINK_SEND);
	return (ssize_t)size;
}

static ssize_t give_replies(struct link_stream *stream UNUSED, void *data, size_t size)
{
	size = MIN(size, replies.length);
	errno = EAGAIN;
	if (size == 0)
		return -1;
	memcpy(data, replies.data, size);
	buf_drop(&replies, size);
	return (ssize_t)size;
}

static void on_done(struct link_stream *stream UNUSED)
{
}

void rehearsal_serve_files(struct link *link, uint32_t id)
{
	static const struct link_stream_ops ops = { give_replies, take_requests, .done = on_done };
	static struct link_stream stream;

	link_stream_open(link, &stream, id, LINK_SEND | LINK_RECEIVE, MIB, &ops);
}
